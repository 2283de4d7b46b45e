"""A run's directory: whose it is, who is using it, and what it was set up with."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import filelock
import jax

from munchausen import __version__
from munchausen.errors import InputError
from munchausen.machine import cpu_threads
from munchausen.redaction import scrubbed
from munchausen.storage import sources
from munchausen.storage.configuration import Configuration
from munchausen.storage.files import PARTIAL, check_version, reading, write_bytes

FORMAT = 3
MANIFEST, CONFIG, _LOCK = "run.json", "config.gin", ".lock"
ATTENTION = "attention.npz"  # A Decision Transformer's maps.

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "gymnasium", "ale-py")


class Departure(NamedTuple):
    """A way in which a resumed run differs, or may differ, from an unbroken one."""

    kind: Literal["forced", "replay", "episodes", "attributes", "scores"]
    change: str


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """The run's run.json, or None if the directory is absent or empty. Anything else is refused."""
    path = directory / MANIFEST
    if path.exists():
        with reading(path):
            manifest = json.loads(path.read_bytes())
            if "munchausen_run_format" in manifest:
                check_version(path, manifest["munchausen_run_format"], FORMAT)
                return {
                    **{key: manifest[key] for key in ("munchausen_run_format", "cpu_threads", "versions")},
                    "settings": {name: scrubbed(name, text) for name, text in manifest["settings"].items()},
                    "variables": manifest.get("variables", {}),
                    "history": manifest.get("history", []),
                }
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
    if not (manifest := read_manifest(directory)):
        return []
    changes = configuration.differences(manifest["settings"])
    for label, digest in (variables or {}).items():
        if manifest["variables"].get(label) not in (None, digest):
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
    manifest = read_manifest(directory) or {
        "munchausen_run_format": FORMAT,
        "cpu_threads": cpu_threads(),
        "versions": [],
        "variables": {},
        "history": [],
    }
    earlier_settings = manifest.get("settings", {})
    entries = [{"step": step, **departure._asdict()} for departure in departures]
    manifest["history"] += [entry for entry in entries if entry not in manifest["history"]]
    changing = {label: None for label, digest in manifest["variables"].items() if digest is None}
    manifest["variables"] = {**variables, **changing}
    versions = {
        "munchausen": __version__,
        "python": platform.python_version(),
        **{name: importlib.metadata.version(name) for name in _LIBRARIES},
        "device": jax.local_devices()[0].device_kind,
        "cpu_threads": cpu_threads(),
    }
    last = manifest["versions"][-1] if manifest["versions"] else {}
    changed = [f"{name} {last.get(name)} -> {now}" for name, now in versions.items() if last.get(name) != now]
    if changed:
        manifest["versions"].append(versions | {"from_step": step})
        if last:
            report(f"Changed since this run last ran, so the last bits may differ: {', '.join(changed)}.")
    _write_manifest(directory, manifest | {"settings": configuration.settings})
    if configuration.gin_text is not None:
        write_bytes(directory / CONFIG, configuration.gin_text.encode())
    if copy_code or (directory / sources.FOLDER).exists():  # A copy must not fall behind a forced change.
        for relative, source in configuration.sources.items():
            write_bytes(directory / sources.FOLDER / relative, source.encode())
        for copy in (directory / sources.FOLDER).rglob("*.py"):
            relative = copy.relative_to(directory / sources.FOLDER).as_posix()
            if f"the code in {relative}" in earlier_settings and relative not in configuration.sources:
                copy.unlink()


def forget_changing_variables(directory: Path, variables: Mapping[str, str]) -> None:
    """Stops comparing those that differ from when the run began: they are its counters or logs, and no settings."""
    manifest = read_manifest(directory) or {"variables": {}}
    changing = [label for label, digest in manifest["variables"].items() if digest not in (None, variables.get(label))]
    if changing:
        _write_manifest(directory, manifest | {"variables": manifest["variables"] | dict.fromkeys(changing)})


def _write_manifest(directory: Path, manifest: dict[str, Any]) -> None:
    write_bytes(directory / MANIFEST, json.dumps(manifest, indent=1).encode())
