"""Keeps one call's configuration and imports from reaching the next."""

import contextlib
import importlib
import re
import sys
import warnings
from collections.abc import Iterator
from pathlib import Path

import gin

from munchausen.errors import InputError
from munchausen.storage.directory import is_run


@contextlib.contextmanager
def isolated() -> Iterator[None]:
    """A clean gin configuration, with the working directory importable.

    The user's modules that are first imported inside are forgotten afterwards, so that the next call
    in a notebook sees an edit, or another folder's module of the same name.
    """
    path = sys.path[:]
    dont_write_bytecode = sys.dont_write_bytecode
    imported = set(sys.modules)
    # Inside a run's directory, the files may be a stranger's.
    if not any(is_run(folder) for folder in (Path.cwd(), *Path.cwd().parents)):
        sys.path.insert(0, str(Path.cwd()))
    sys.dont_write_bytecode = True  # Importing a run's own copy of the user's code must not change the run.
    importlib.invalidate_caches()
    gin.clear_config()
    try:
        with warnings.catch_warnings(), gin.config.interactive_mode():  # Both let a name be registered again.
            warnings.filterwarnings("ignore", ".*Overriding environment")
            yield
    except InputError as error:
        # gin appends its own text to the error, so the original message is raised again.
        raise InputError(error.message).with_traceback(error.__traceback__) from None
    except TypeError as error:
        unbound = re.search(r"missing \d+ required .*?: '(\w+)'.*?In call to configurable '(\w+)'", str(error), re.S)
        if unbound is None or "No values supplied by Gin" not in str(error):
            raise
        raise InputError(f"{unbound[2]}.{unbound[1]} has no default, so it must be bound.") from None
    finally:
        _forget(sys.modules.keys() - imported, {Path.cwd(), *map(Path, set(sys.path) - set(path))})
        gin.clear_config()
        sys.path[:] = path
        sys.dont_write_bytecode = dont_write_bytecode


def forget_bindings() -> None:
    """Makes way for another configuration within the same `isolated()`."""
    gin.clear_config()


def _forget(names: set[str], folders: set[Path]) -> None:
    """Drops those of the modules that were found directly in one of the folders."""
    for name in names:
        top = name.partition(".")[0]
        file = Path(getattr(sys.modules[name], "__dict__", {}).get("__file__") or "")
        is_local = any(file == folder / f"{top}.py" or file.is_relative_to(folder / top) for folder in folders)
        if is_local and top != "munchausen":
            del sys.modules[name]
