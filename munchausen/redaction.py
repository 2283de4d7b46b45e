"""Recognises secrets among settings, so that no file ever holds one."""

import ast
import contextlib
import os
import re
from collections.abc import Mapping
from typing import Any, Self

from munchausen.errors import InputError

WITHHELD = "<withheld>"
# A withheld value is taken back from the environment variable with this prefix and its name.
PREFIX = "MUNCHAUSEN_"

_ANYWHERE = re.compile(r"passw(or)?d|passphrase|secret|credential|authorization|cookie|apikey|apitoken")
_LAST_WORD = re.compile(r"(^|_)(tokens?|key|auth|pass|pwd|bearer|jwt|sig|signature|webhook(_url)?)(_?\d+)?$")
_KEYS = re.compile(r"(api|access|private|ssh|licen[cs]e)_keys?(_|$)")
# These name an entry of a dict, or a word of a vocabulary.
_HARMLESS = re.compile(
    r"(^|_)(obs|observation|image|pixels?|state|goal|reward|action|mask|info|dict|sort|pad|eos|bos|unk)_(key|token)$"
)
_PASSWORD = re.compile(r"passw(or)?d|(^|_)(pwd|pin)$")
_USER_IN_ADDRESS = re.compile(r"://[^/\s]*@|://[^/\s:]+:[^\s]+@")
_NAME_IN_TEXT = re.compile(r"""\b([\w-]+)(?:\s*=|['"]\s*:|:\s)|--([\w-]+)\s""")
_NAMED_STRING = re.compile(r"""(?P<before>(?P<name>\w+)=|'(?P<key>[^']*)'[:,] )?(?P<string>'[^']*'|"[^"]*")""")


class Secret:
    """A value that works as itself, but shows and is stored only as the environment `variable` that can give it."""

    variable: str

    def __repr__(self) -> str:
        return repr(WITHHELD)

    def held_by(self, variable: str) -> Self:
        self.variable = variable
        return self


class _SecretText(Secret, str):
    pass


class _SecretBytes(Secret, bytes):
    pass


class _SecretNumber(Secret, int):
    __str__ = int.__repr__


class MissingSecretError(InputError):
    """A withheld value is needed, and its environment variable is not set."""


def is_secret(name: str, value: Any) -> bool:
    """Whether a single value is one, by its name or by the credentials within it."""
    if isinstance(value, Secret):
        return True
    if isinstance(value, str) and holds_credentials(value):
        return True
    if isinstance(value, str | bytes):
        return bool(value) and _is_secret_name(name)
    return type(value) is int and bool(_PASSWORD.search(_words(name)))


def holds_credentials(text: str) -> bool:
    """Whether text has an address with a user in it, or a pair such as `token=…`, `"key": …` or `--password …`."""
    names = (name or option for name, option in _NAME_IN_TEXT.findall(text))
    return bool(_USER_IN_ADDRESS.search(text)) or text.startswith("Bearer ") or any(map(_is_secret_name, names))


def marked(name: str, value: Any, path: tuple[str, ...] = ()) -> Any:
    """`value`, with each secret at any depth made a `Secret`. All that lies under a secret's name is one.

    `path` leads to the value, and names the environment variables of its secrets.
    """
    path = path or (name,)
    if isinstance(value, Secret):
        return value
    inherited = name if _is_secret_name(name) else None
    if type(value) is dict:
        return {key: marked(inherited or str(key), item, (*path, str(key))) for key, item in value.items()}
    if type(value) in (list, tuple):
        # In ["--token", "…"] and ("Authorization", "…"), an item is named by the one before it.
        names = [name, *(item if _is_label(item, len(value)) else name for item in value)]
        return type(value)(
            marked(inherited or names[index], item, (*path, str(index))) for index, item in enumerate(value)
        )
    if not is_secret(name, value):
        return value
    kind = _SecretText if isinstance(value, str) else _SecretBytes if isinstance(value, bytes) else _SecretNumber
    return kind(value).held_by(PREFIX + _words("_".join(path)).upper())  # type: ignore[arg-type]


def has_secret(value: Any) -> bool:
    """Whether a `marked` value has one at any depth."""
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, Secret) or any(map(has_secret, items))


def scrubbed(name: str, text: str) -> str:
    """The text of a setting's value, without the secrets that an earlier release may have stored in it."""

    def withheld(match: re.Match) -> str:
        if is_secret(match["name"] or match["key"] or "", match["string"][1:-1]):
            return f"{match['before'] or ''}{WITHHELD!r}"
        return match[0]

    if "'" not in text and not _PASSWORD.search(_words(name)):
        return text
    with contextlib.suppress(ValueError, SyntaxError):
        value = marked(name.rpartition(".")[2], ast.literal_eval(text))
        if has_secret(value):
            return repr(value)
    return _NAMED_STRING.sub(withheld, text)


def from_environment(variable: str, owner: str) -> Secret:
    """The text in an environment variable. `owner` is the setting that needs it."""
    if variable in os.environ:
        return _SecretText(os.environ[variable]).held_by(variable)
    if variable.startswith(PREFIX):
        raise MissingSecretError(
            f"A value in {owner} is a secret, so it was withheld from the stored files. "
            f"Bind it again, or put it in the environment variable {variable}."
        )
    raise MissingSecretError(f"{owner} reads the environment variable {variable}, which is not set.")


def _is_secret_name(name: str) -> bool:
    words = _words(name)
    return any(each.search(words) for each in (_ANYWHERE, _LAST_WORD, _KEYS)) and not _HARMLESS.search(words)


def _is_label(item: Any, length: int) -> bool:
    return isinstance(item, str) and (item.startswith("-") or length == 2)


def _words(name: str) -> str:
    """`apiKey`, `X-Api-Key` and `Sim.api_key` all end in `api_key`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", name), flags=re.ASCII).lower().strip("_")
