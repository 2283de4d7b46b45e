"""How a run sets up XLA: its threads, compiler options and cache."""

import contextlib
import functools
import glob
import os
import re
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax
from jax._src.xla_bridge import backends_are_initialized
from jax.experimental.compilation_cache import compilation_cache

from munchausen.machine import cpu_threads, nearest_existing

_CACHE_FAILURE = r"Error (?:reading|writing) persistent compilation cache entry for '([^']+)'"
_CACHE_BYTES = 1 << 30


def request_cpu_threads(count: int | None) -> None:
    """Sets the number of threads, which is possible only until JAX first computes."""
    if backends_are_initialized():
        return
    threads = count or cpu_threads()
    if threads == 1:
        # If the pool's only thread runs a compiled loop, no thread is left for the tasks that its matrix products
        # queue. Those hold their scratch memory until the loop ends, which comes to gigabytes. So JAX gets a spare.
        os.environ["PJRT_NPROC"] = "2"
        jax.devices()
    os.environ["PJRT_NPROC"] = str(threads)


def multiplications_per_call() -> int:
    """A compiled call does about this much arithmetic, so that a stop never waits long for it."""
    return 85 * 10**9 if jax.default_backend() == "cpu" else 15 * 10**11


@functools.cache
def learner_compiler_options(*, fuse_reductions: bool = False) -> dict[str, str]:
    """On a CPU, leaves convolutions to Eigen, which spreads their gradients over the cores; YNNPACK does not.

    `fuse_reductions` gives YNNPACK the reductions, which it makes much faster on a transformer's large arrays.
    """
    kinds = ["LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT"]
    if fuse_reductions:
        kinds.append("LIBRARY_FUSION_TYPE_REDUCE")
    options = {"xla_cpu_experimental_ynn_fusion_type": ",".join(kinds)}
    if jax.default_backend() != "cpu":
        return {}
    try:
        jax.jit(lambda: 0, compiler_options=options).lower().compile()
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may not know it.
        return {}
    return options


@contextlib.contextmanager
def cached_compilation() -> Iterator[None]:
    """Keeps compiled programs in the user's cache folder, unless JAX has been given a cache already."""
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "munchausen"
    settings = {"jax_compilation_cache_dir": str(folder), "jax_persistent_cache_min_compile_time_secs": 0}
    previous = {name: getattr(jax.config, name) for name in settings}
    is_ours = os.access(nearest_existing(folder), os.W_OK) and previous["jax_compilation_cache_dir"] is None

    def apply(values: dict) -> None:
        if is_ours:
            for name, value in values.items():
                jax.config.update(name, value)
            compilation_cache.reset_cache()

    apply(settings)
    try:
        with _mending(folder) if is_ours else contextlib.nullcontext():
            yield
    finally:
        apply(previous)


@contextlib.contextmanager
def _mending(folder: Path) -> Iterator[None]:
    """Deletes the entries that JAX fails to read or write, which it would otherwise warn of in every later run."""
    show = warnings.showwarning

    def mend(message: Warning | str, *arguments: Any, **keywords: Any) -> None:
        failed = re.match(_CACHE_FAILURE, str(message))
        if not failed:
            show(message, *arguments, **keywords)
            return
        for entry in folder.glob(f"{glob.escape(failed[1])}-*-cache"):
            with contextlib.suppress(OSError):
                entry.unlink()

    _prune(folder)
    with warnings.catch_warnings():
        warnings.filterwarnings("always", _CACHE_FAILURE)
        warnings.showwarning = mend
        yield


def _prune(folder: Path) -> None:
    """Keeps the newest entries, up to the cache's size."""
    with contextlib.suppress(OSError):  # Another run may be pruning too.
        entries = sorted(
            ((entry.stat(), entry) for entry in folder.glob("*-cache")), key=lambda each: -each[0].st_mtime
        )
        total = 0
        for status, entry in entries:
            total += status.st_size
            if total > _CACHE_BYTES:
                entry.unlink()
