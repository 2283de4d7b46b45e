"""Trains several of a sweep's runs in one process, as a group that shares a compiled program."""

import collections
import contextlib
import dataclasses
import io
import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from munchausen import runs
from munchausen.api.training import Prepared, Request, prepare
from munchausen.config.isolation import forget_bindings, isolated
from munchausen.runs import xla
from munchausen.runs.interrupts import Stopped, deferred_signals
from munchausen.runs.loops.group import Group, program_of
from munchausen.storage.fingerprints import object_fingerprint


class _Logs(io.TextIOBase):
    """A standard output that sends what each run prints to that run's own log."""

    def __init__(self, otherwise: Path) -> None:
        self._otherwise = otherwise
        self._local = threading.local()

    def write(self, text: str) -> int:
        with getattr(self._local, "path", self._otherwise).open("a", encoding="utf-8") as log:
            return log.write(text)

    @contextlib.contextmanager
    def of_run(self, path: Path, on_failure: Callable[[Exception], None]) -> Iterator[None]:
        """Within it, this thread prints to `path`, and a failure or a stop ends only that run."""
        self._local.path = path
        try:
            yield
        except Stopped:
            pass
        except Exception as error:
            on_failure(error)


def train_group(
    claims: Sequence[contextlib.AbstractContextManager[Request]],
    logs: Sequence[Path],
    width: int,
    on_failure: Callable[[Exception], None],
) -> None:
    """Starts or continues runs on a JAX environment. Each claim yields a run's request, once that run is free."""
    output = _Logs(logs[0])
    with isolated(), xla.cached_compilation(), contextlib.ExitStack() as stack:
        stack.enter_context(contextlib.redirect_stdout(output))  # type: ignore[type-var]
        by_program: dict[str, list[tuple[Prepared, Path]]] = collections.defaultdict(list)
        make_loop = _sharing_programs()
        for claim, log in zip(claims, logs, strict=True):
            with output.of_run(log, on_failure):
                forget_bindings()
                run = prepare(stack.enter_context(claim), stack, make_loop)
                # A run that began under other defaults needs a program of its own.
                by_program[program_of(run.configuration.settings)].append((run, log))

        def train(group: Group, run: Prepared, log: Path) -> None:
            with output.of_run(log, on_failure), group.member():
                run.start(safe_point=safe_point)

        with deferred_signals() as safe_point:
            threads = []
            for members in by_program.values():
                loops: Any = [run.loop for run, _ in members]
                group = Group(loops, width, [run.configuration.settings for run, _ in members])
                threads += [threading.Thread(target=train, args=(group, *member), daemon=True) for member in members]
            for thread in threads:
                thread.start()
            for thread in threads:
                thread.join()


def _sharing_programs() -> Callable[[runs.Experiment], Any]:
    """A `loop_for` that builds one loop for all the seeds of a configuration, as building one takes seconds."""
    loops: dict[str, Any] = {}

    def make_loop(experiment: runs.Experiment) -> Any:
        unseeded = dataclasses.replace(experiment, runner=dataclasses.replace(experiment.runner, seed=0))
        configuration = object_fingerprint(unseeded)
        if configuration not in loops:
            loops[configuration] = runs.loop_for(experiment)
            return loops[configuration]
        return loops[configuration].for_seed(experiment)

    return make_loop
