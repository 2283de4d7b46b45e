"""A run's directory: whose it is, who is using it, and what it was set up with."""

import contextlib
import importlib.metadata
import json
import platform
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import filelock
import jax

from munchausen import __version__
from munchausen.errors import InputError
from munchausen.machine import cpu_threads
from munchausen.runs.storage import sources
from munchausen.runs.storage.configuration import Configuration
from munchausen.runs.storage.files import PARTIAL, check_version, reading, write_bytes

FORMAT = 2
MANIFEST, CONFIG, _LOCK = "run.json", "config.gin", ".lock"
ATTENTION = "attention.npz"  # A Decision Transformer's maps.

_LIBRARIES = ("jax", "jaxlib", "flax", "optax", "numpy", "gymnasium", "ale-py")


def read_manifest(directory: Path) -> dict[str, Any] | None:
    """The run's run.json, or None if the directory is absent or empty. Anything else is refused."""
    path = directory / MANIFEST
    if path.exists():
        with reading(path):
            manifest = json.loads(path.read_bytes())
            if "munchausen_run_format" in manifest:
                check_version(path, manifest["munchausen_run_format"], FORMAT)
                required = ("munchausen_run_format", "cpu_threads", "settings", "versions")
                return {key: manifest[key] for key in required} | {"history": manifest.get("history", [])}
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file, not a directory.")
    others = sorted(entry.name for entry in directory.glob("[!.]*") if entry.name != MANIFEST + PARTIAL)
    if others:
        raise InputError(
            f"{directory} holds files that are not a munchausen run ({', '.join(others[:3])}). "
            "Give an empty or new directory."
        )
    return None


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


def check_unchanged(directory: Path, configuration: Configuration, *, force: bool) -> list[str]:
    """The settings that differ from the run's, which are refused unless `force`."""
    manifest = read_manifest(directory)
    changes = configuration.differences(manifest["settings"]) if manifest else []
    if changes and not force:
        raise InputError(
            f"{directory} holds a run with other settings:\n  " + "\n  ".join(changes) + "\n"
            "Use another --base_dir for a new run, or --force to continue this one with the changes."
        )
    return changes


def record(directory: Path, configuration: Configuration, step: int, report: Callable[[str], None]) -> None:
    """Writes run.json, config.gin and the user's code, for a run that goes on from `step`."""
    manifest = read_manifest(directory) or {
        "munchausen_run_format": FORMAT,
        "cpu_threads": cpu_threads(),
        "versions": [],
    }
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
    write_bytes(directory / MANIFEST, json.dumps(manifest | {"settings": configuration.settings}, indent=1).encode())
    if configuration.gin_text is not None:
        write_bytes(directory / CONFIG, configuration.gin_text.encode())
    for relative, source in configuration.sources.items():
        write_bytes(directory / sources.FOLDER / relative, source.encode())
