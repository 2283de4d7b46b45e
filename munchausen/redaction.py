"""Recognises secrets among settings, so that no file ever holds one."""

import os
import re
from collections.abc import Mapping
from typing import Any, Self

from munchausen.errors import InputError

WITHHELD = "<withheld>"
# A withheld value is taken back from the environment variable with this prefix and its name.
PREFIX = "MUNCHAUSEN_"

# Any text under one of these names is a secret.
_CERTAIN = re.compile(
    r"passw(or)?d|passphrase|secret|credential|authorization|cookie|^(key|tokens?)$|(^|_)(auth|creds?|pwd?|jwt|bearer)$"
    r"|(api|access|auth|refresh|session|private|ssh|licen[cs]e|hf|wandb)_?(key|token)s?(_|$)"
)
# Under these it is one unless it is a plain word, as in target_key="price" or pad_token="<pad>".
_POSSIBLE = re.compile(r"(key|tokens?|(^|_)(pass|sig|signature|webhook(_url)?))(_?\d+)?$")
_PLAIN_WORD = re.compile(r"[<\[]?[A-Za-z_/. ]{1,24}[0-9]?[>\]]?")
_PASSWORD = re.compile(r"passw(or)?d|(^|_)(pwd|pin)$")
_USER_IN_ADDRESS = re.compile(r"://[^/\s]*@|(^|://)[^/\s:]+:(?!//)[^\s]+@")
_PAIR_IN_TEXT = re.compile(r"""(?:\b([\w-]+)(?:\s*=|['"]\s*:|:\s)|--([\w-]+)\s)[\s'"]*(?=([^\s'"&;,]*))""")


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
    if isinstance(value, str) and _holds_credentials(value):
        return True
    if isinstance(value, str | bytes):
        return bool(value) and _is_named_as_secret(name, value)
    return type(value) is int and bool(_PASSWORD.search(_words(name)))


def _holds_credentials(text: str) -> bool:
    """Whether text has an address with a user in it, or a pair such as `token=…`, `"key": …` or `--password …`."""
    has_pair = any(_is_named_as_secret(name or option, value) for name, option, value in _PAIR_IN_TEXT.findall(text))
    return has_pair or bool(_USER_IN_ADDRESS.search(text)) or text.startswith("Bearer ")


def marked(name: str, value: Any, path: tuple[str, ...] = ()) -> Any:
    """`value`, with each secret at any depth made a `Secret`. All that lies under a secret's name is one.

    `path` leads to the value, and names the environment variables of its secrets.
    """
    path = path or (name,)
    if isinstance(value, Secret):
        return value
    if isinstance(value, dict):
        return {key: marked(_more_secret_name(name, str(key)), item, (*path, str(key))) for key, item in value.items()}
    if isinstance(value, list) or type(value) is tuple:
        labels = ["", *(_label(item, len(value)) for item in value)]
        items = [
            marked(_more_secret_name(name, labels[index]), item, (*path, str(index)))
            for index, item in enumerate(value)
        ]
        return items if isinstance(value, list) else tuple(items)
    if not is_secret(name, value):
        return value
    variable = PREFIX + _words("_".join(path)).upper()
    if isinstance(value, str):
        return _SecretText(value).held_by(variable)
    return (_SecretBytes(value) if isinstance(value, bytes) else _SecretNumber(value)).held_by(variable)


def has_secret(value: Any) -> bool:
    """Whether a `marked` value has one at any depth."""
    items = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple) else ()
    return isinstance(value, Secret) or any(map(has_secret, items))


def placeholder(variable: str) -> Secret:
    """Stands for the secret in an environment variable that has not been read."""
    return _SecretText(WITHHELD).held_by(variable)


def from_environment(variable: str, owner: str) -> Secret:
    """The text in an environment variable. `owner` is the setting that needs it."""
    if variable in os.environ:
        return _SecretText(os.environ[variable]).held_by(variable)
    if variable.startswith(PREFIX):
        raise MissingSecretError(
            f"A value in {owner} is a secret, so it was withheld from the stored files. "
            f"Put it in the environment variable {variable}, or give that whole binding again."
        )
    raise MissingSecretError(f"{owner} reads the environment variable {variable}, which is not set.")


def _is_named_as_secret(name: str, value: str | bytes) -> bool:
    if _CERTAIN.search(_words(name)):
        return True
    return bool(_POSSIBLE.search(_words(name))) and not (isinstance(value, str) and _PLAIN_WORD.fullmatch(value))


def _more_secret_name(outer: str, inner: str) -> str:
    """Of a container's name and an item's, the one that is more surely a secret's; or else the item's."""
    for pattern in (_CERTAIN, _POSSIBLE):
        for name in (inner, outer):
            if pattern.search(_words(name)):
                return name
    return inner or outer


def _label(item: Any, length: int) -> str:
    """The name that an item gives the next one, as in ["--token", "…"] and ("Authorization", "…")."""
    if not isinstance(item, str) or not (item.startswith("-") or length == 2):
        return ""
    # A pair such as ("key", "door") is probably a list of things, so it gets a name that spares a plain word.
    return "some_key" if item == "key" else item


def _words(name: str) -> str:
    """`apiKey`, `X-Api-Key` and `Sim.api_key` all end in `api_key`."""
    return re.sub(r"[\W_]+", "_", re.sub(r"([a-z0-9])([A-Z])", r"\1_\2", name), flags=re.ASCII).lower().strip("_")
