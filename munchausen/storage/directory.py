"""A run's directory: whose it is, who is using it, and what it was set up with."""

import contextlib
import dataclasses
import importlib.metadata
import json
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import field
from pathlib import Path
from typing import Any, Literal, NamedTuple, get_args

import filelock
import jax

from munchausen import __version__
from munchausen.errors import InputError
from munchausen.machine import cpu_threads
from munchausen.storage import sources
from munchausen.storage.configuration import (
    SOURCE_PREFIX,
    Configuration,
    Kind,
    Settings,
    runner_setting,
    task_of,
    to_json,
)
from munchausen.storage.files import PARTIAL, check_version, reading, write_bytes
from munchausen.storage.migrations.runs import comparable_settings, upgraded_manifest

FORMAT = 3
MANIFEST = "run.json"
CONFIG = "config.gin"
_LOCK = ".lock"
ATTENTION = "attention.npz"  # A Decision Transformer's maps.

_FORMAT_KEY = "munchausen_run_format"
_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "gymnasium", "ale-py")


class Departure(NamedTuple):
    """A way in which a resumed run differs, or may differ, from an unbroken one."""

    kind: Literal["forced", "replay", "episodes", "attributes", "scores"]
    change: str


@dataclasses.dataclass(frozen=True, kw_only=True)
class Manifest:
    """The content of a run.json."""

    format: int  # The format of the file, which a resume brings up to date.
    first_format: int  # The format that the run began in.
    kind: Kind
    agent: str
    task: str
    seed: int
    cpu_threads: int
    settings: Settings
    given: list[str] = field(default_factory=list)  # The names of the settings that the user has set.
    presets: list[str] | None = None  # The shipped gin files that the user has named, if that is known.
    versions: list[dict[str, Any]] = field(default_factory=list)  # Each has the step from which it applied.
    # The digest of each variable that the user's code reads, or None if the run itself changes the variable.
    variables: dict[str, str | None] = field(default_factory=dict)
    history: list[dict[str, Any]] = field(default_factory=list)  # Each `Departure`, with its step.

    def __post_init__(self) -> None:
        if self.kind not in get_args(Kind) or not isinstance(self.settings, dict):
            raise ValueError("it has no kind of run, or no settings")

    @property
    def defaults(self) -> Settings:
        """The settings that the run took from its release, and not from the user."""
        given = set(self.given)
        return {name: value for name, value in self.settings.items() if name not in given and " " not in name}

    def runner(self, parameter: str) -> Any:
        """The value of one of the runner's parameters, online or offline."""
        return self.settings[runner_setting(self.kind, parameter)]

    def write(self, directory: Path) -> None:
        content = dataclasses.asdict(self)
        content = {_FORMAT_KEY: content.pop("format"), **content}
        write_bytes(directory / MANIFEST, json.dumps(content, indent=1).encode())


def read_manifest(directory: Path) -> Manifest | None:
    """The run's run.json, or None if the directory is absent or empty. Anything else is refused."""
    path = directory / MANIFEST
    if path.exists():
        with reading(path):
            content = json.loads(path.read_bytes())
            if _FORMAT_KEY in content:
                check_version(path, content[_FORMAT_KEY], FORMAT)
                content = upgraded_manifest(content)
                names = {each.name for each in dataclasses.fields(Manifest)} & content.keys()
                return Manifest(format=content[_FORMAT_KEY], **{name: content[name] for name in names})
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, not a directory.")
    others = sorted(entry.name for entry in directory.glob("[!.]*") if entry.name != MANIFEST + PARTIAL)
    if others:
        raise InputError(
            f"{directory} holds files that are not a munchausen run ({', '.join(others[:3])}). "
            "Give an empty or new directory."
        )
    return None


def is_run(directory: Path) -> bool:
    """Whether it holds a run's files, even damaged ones. Other programs write a run.json too."""
    return sum((directory / name).exists() for name in (MANIFEST, CONFIG, "weights.safetensors")) >= 2


@contextlib.contextmanager
def locked(directory: Path) -> Iterator[None]:
    """Keeps other processes out. The system releases the lock when its holder dies."""
    lock = filelock.FileLock(directory / _LOCK)
    try:
        directory.mkdir(parents=True, exist_ok=True)
        lock.acquire(timeout=0)
    except filelock.Timeout:
        raise InputError(f"{directory} is in use by another process.") from None
    except OSError as error:
        raise InputError(f"Cannot write to {directory}: {error.strerror}.") from error
    try:
        yield
    finally:
        lock.release()


def check_unchanged(
    directory: Path, configuration: Configuration, *, force: bool, variables: Mapping[str, str] | None = None
) -> list[str]:
    """The settings, and the `variables` of the user's code, that differ from the run's. Refuses any unless `force`."""
    manifest = read_manifest(directory)
    if manifest is None:
        return []
    changes = configuration.differences(comparable_settings(manifest, configuration))
    for label, digest in (variables or {}).items():
        if manifest.variables.get(label) not in (None, digest):
            changes.append(f"{label}: its value has changed")
    if changes and not force:
        raise InputError(
            f"{directory} holds a run with other settings:\n  " + "\n  ".join(changes) + "\n"
            "Use another --base_dir for a new run, or --force to continue this one with the changes."
        )
    return changes


def record(
    directory: Path,
    configuration: Configuration,
    step: int,
    report: Callable[[str], None],
    *,
    variables: Mapping[str, str],
    departures: Sequence[Departure],
    copy_code: bool,
) -> None:
    """Writes run.json, config.gin and any copy of the user's code, for a run that goes on from `step`."""
    earlier = read_manifest(directory)
    history = earlier.history if earlier else []
    entries = [{"step": step, **departure._asdict()} for departure in departures]
    changing = [label for label, digest in earlier.variables.items() if digest is None] if earlier else []
    kind = configuration.kind
    settings = configuration.settings
    Manifest(
        format=FORMAT,
        first_format=earlier.first_format if earlier else FORMAT,
        kind=kind,
        agent=to_json(configuration.agent),
        task=task_of(kind, settings),
        seed=int(settings[runner_setting(kind, "seed")]),
        cpu_threads=earlier.cpu_threads if earlier else cpu_threads(),
        settings=settings,
        given=sorted(configuration.given),
        presets=configuration.presets,
        versions=_with_current_versions(earlier.versions if earlier else [], step, report),
        variables={**variables, **dict.fromkeys(changing)},
        history=history + [entry for entry in entries if entry not in history],
    ).write(directory)
    if configuration.gin_text is not None:
        write_bytes(directory / CONFIG, configuration.gin_text.encode())
    folder = directory / sources.FOLDER
    if copy_code or folder.exists():  # A copy must not fall behind a forced change.
        for relative, source in configuration.sources.items():
            write_bytes(folder / relative, source.encode())
        for copy in folder.rglob("*.py"):
            relative = copy.relative_to(folder).as_posix()
            if earlier and SOURCE_PREFIX + relative in earlier.settings and relative not in configuration.sources:
                copy.unlink()


def forget_changing_variables(directory: Path, variables: Mapping[str, str]) -> None:
    """Stops comparing the variables that the run itself has changed: they are counters or logs, and not settings."""
    manifest = read_manifest(directory)
    if manifest is None:
        return
    changing = [label for label, digest in manifest.variables.items() if digest not in (None, variables.get(label))]
    if changing:
        dataclasses.replace(manifest, variables=manifest.variables | dict.fromkeys(changing)).write(directory)


def _with_current_versions(earlier: list[dict[str, Any]], step: int, report: Callable[[str], None]) -> list[dict]:
    versions = {
        "munchausen": __version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        "device": jax.local_devices()[0].device_kind,
        "cpu_threads": cpu_threads(),
    }
    last = earlier[-1] if earlier else {}
    changed = [f"{name} {last.get(name)} -> {now}" for name, now in versions.items() if last.get(name) != now]
    if changed and last:
        report(f"Changed since this run last ran, so the last bits may differ: {', '.join(changed)}.")
    return [*earlier, versions | {"from_step": step}] if changed else earlier
