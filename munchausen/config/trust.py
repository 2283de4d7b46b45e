"""Decides whether a run's config.gin may be read, since a gin file can import modules and call any function.

A run that names only shipped parts, registered environments and listed wrappers opens anywhere. For any other,
training leaves a digest of its config.gin and its code in the user's own data folder, which a sender cannot reach.
"""

import contextlib
import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import optax
from gin import config_parser

from munchausen import redaction
from munchausen.config.names import SHIPPED
from munchausen.config.statements import ENVIRONMENT_MACRO, Reference, leaves, macro_name, parse
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.storage import sources
from munchausen.storage.configuration import Configuration
from munchausen.storage.directory import CONFIG
from munchausen.storage.files import reading

# Gymnasium's wrappers that only compute: none opens a file or a window, or imports a module.
_WRAPPERS = """AddRenderObservation ClipAction ClipReward DelayObservation DiscretizeAction DiscretizeObservation
DtypeObservation FilterObservation FlattenObservation FrameStackObservation GrayscaleObservation MaxAndSkipObservation
RecordEpisodeStatistics RescaleAction RescaleObservation ReshapeObservation ResizeObservation StickyAction
TimeAwareObservation TimeLimit"""
_HARMLESS_IMPORTS = ("optax", "gymnasium.wrappers")
HARMLESS_PARTS = {
    *SHIPPED,
    *(f"optax.{name}" for name, value in vars(optax).items() if callable(value) and not name.startswith("_")),
}
_HARMLESS_NAMES = HARMLESS_PARTS | {f"gymnasium.wrappers.{name}" for name in _WRAPPERS.split()}


def check(directory: Path, *, trust: bool) -> None:
    """Refuses a run that would run code, unless it is this user's own and unedited, or `trust` is given."""
    path = directory / CONFIG
    if trust or not path.exists():
        return
    with reading(path):
        text = path.read_text(encoding="utf-8-sig")
    cause = code_in(text, path)
    if cause and not _receipt(text, _copied_code(directory)).exists():
        raise InputError(
            f"Opening {directory} would run code: its {CONFIG} {cause}. This user has not trained it as it now is. "
            "If you trust whoever did, add --trust, or trust=True in Python."
        )


def remember(configuration: Configuration) -> None:
    """Records that the user has run this configuration, with or without a copy of its code."""
    text = configuration.gin_text
    if text is None or not code_in(text, Path(CONFIG)):
        return
    for code in ({}, {path: source.encode() for path, source in configuration.sources.items()}):
        with contextlib.suppress(OSError):  # Without a home to write to, the run will need --trust.
            receipt = _receipt(text, code)
            receipt.parent.mkdir(parents=True, exist_ok=True)
            receipt.touch()


def code_in(text: str, path: Path) -> str | None:
    """The first thing in a gin file that could run code of its writer's choosing, in words. Nothing is looked up."""
    statements = parse(text, lambda line: f"{path}, line {line}")
    return next((cause for statement in statements for cause in _causes(statement)), None)


def _causes(statement: Any) -> Iterator[str]:
    if isinstance(statement, config_parser.IncludeStatement):
        yield f"includes {statement.filename!r}"
    elif isinstance(statement, config_parser.ImportStatement):
        if statement.module not in _HARMLESS_IMPORTS or statement.is_from or statement.alias:
            yield f"imports {statement.module}"
    elif isinstance(statement, config_parser.BindingStatement):
        _, name, parameter, value, _ = statement
        if parameter and name not in _HARMLESS_NAMES:
            yield f"binds {name}"
        if (name, parameter) == ("Environment", "id") and not (isinstance(value, str) and Environment(value).is_plain):
            yield f"names the environment {value!r}"
        for leaf in leaves(value):
            macro = macro_name(leaf) or ""
            if isinstance(leaf, Reference) and leaf.name.rpartition("/")[2] not in _HARMLESS_NAMES:
                yield f"names {leaf.name}"
            elif macro.startswith(ENVIRONMENT_MACRO) and not macro.startswith(ENVIRONMENT_MACRO + redaction.PREFIX):
                yield f"reads the environment variable {macro.removeprefix(ENVIRONMENT_MACRO)}"


def _copied_code(directory: Path) -> dict[str, bytes]:
    """Every file that could be imported from the run's copy of the code, compiled ones too."""
    folder = directory / sources.FOLDER
    paths = (path for path in folder.rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix(): path.read_bytes() if path.is_file() else b"" for path in paths}


def _receipt(text: str, code: Mapping[str, bytes]) -> Path:
    files = {path: hashlib.sha256(content).hexdigest() for path, content in code.items()}
    digest = hashlib.sha256(json.dumps([text, files], sort_keys=True).encode()).hexdigest()
    return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "munchausen/trusted" / digest
