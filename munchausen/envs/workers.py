"""Steps Gymnasium environments in worker processes, for simulators that are slow.

Each worker has a `GymnasiumBackend` for some of the rows, so a row does the same whichever process it is in. Workers
are forked: that way they know every class, registration and gin binding that the run knows, in a notebook too.
Gymnasium's `AsyncVectorEnv` does not serve, as it has one process for each environment.
"""

import contextlib
import dataclasses
import os
import random
import re
import signal
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Sequence
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any

import jax
import numpy as np
import psutil

from munchausen.envs.backend import Outcome
from munchausen.envs.gymnasium_backend import GymnasiumBackend
from munchausen.errors import InputError, MunchausenError, RunError
from munchausen.spec import Tree

_CLOSING_SECONDS = 2  # How long a worker has to close its environments before it is killed.
# In a forked process JAX would wait for ever for its threads. These settings make it raise an error instead.
_WITHOUT_JAX = {"jax_no_tracing": True, "jax_no_execution": True, "jax_transfer_guard": "disallow_explicit"}
_JAX_REFUSALS = re.compile("no_tracing|no_execution|Disallowed .* transfer")


class WorkersBackend:
    """`count` environments, shared out among `workers` processes. `open_rows(count)` opens that many in one."""

    reseed_period = GymnasiumBackend.reseed_period
    send = None

    def __init__(self, open_rows: Callable[[int], GymnasiumBackend], count: int, workers: int) -> None:
        probe = open_rows(1)
        probe.close()
        self.spec = probe.spec
        self.time_limit = probe.time_limit
        self.classes = probe.classes
        self.looks_inside_wrappers = probe.looks_inside_wrappers
        self.frame_rate = probe.frame_rate
        self._workers: list[_Worker] = []
        self.notes = [*probe.notes, f"The environments are stepped in {min(workers, count)} worker process(es)."]
        try:
            for rows in np.array_split(np.arange(count), min(workers, count)):
                self._workers.append(_Worker.start(open_rows, range(rows[0], rows[-1] + 1)))
            _replies(self._workers)
        except BaseException:
            self.close()
            raise

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> Tree:
        def arguments(own_rows: np.ndarray, is_own: np.ndarray) -> tuple:
            return own_rows, None if seeds is None else seeds[is_own]

        return _joined(self._ask_owners("reset", rows, arguments))

    def step(self, actions: np.ndarray) -> Outcome:
        for worker in self._workers:
            worker.ask("step", actions[worker.rows.start : worker.rows.stop])
        outcomes: list[Outcome] = _replies(self._workers)
        stated = {
            worker.rows[row]: value
            for worker, outcome in zip(self._workers, outcomes, strict=True)
            for row, value in (outcome.stated_returns or {}).items()
        }
        arrays = _joined([outcome._replace(lost_life=None, stated_returns=None) for outcome in outcomes])  # type: ignore[arg-type]
        return arrays._replace(lost_life=False, stated_returns=stated)

    def info_numbers(self, rows: np.ndarray) -> list[dict[str, float]]:
        replies = self._ask_owners("info_numbers", rows, lambda own_rows, _: (own_rows,))
        return [numbers for reply in replies for numbers in reply]

    def attributes(self) -> dict[str, int]:
        checksums: dict[str, int] = {}
        for worker in self._workers:  # Each goes on from the one before, as one process would.
            worker.ask("attributes", checksums)
            checksums = worker.reply()
        return checksums

    def render(self) -> np.ndarray:
        self._workers[0].ask("render")
        return self._workers[0].reply()

    def close(self) -> None:
        for worker in self._workers:
            worker.ask("close")
        processes = [worker.process for worker in self._workers]
        for process in psutil.wait_procs(processes, timeout=_CLOSING_SECONDS)[1]:
            process.kill()
            process.wait()
        for worker in self._workers:
            worker.connection.close()
        self._workers = []

    def _ask_owners(self, method: str, rows: np.ndarray, arguments: Callable[..., tuple]) -> list[Any]:
        """Calls the workers that have any of `rows`, which must be in rising order."""
        asked = []
        for worker in self._workers:
            is_own = (rows >= worker.rows.start) & (rows < worker.rows.stop)
            if is_own.any():
                worker.ask(method, *arguments(rows[is_own] - worker.rows.start, is_own))
                asked.append(worker)
        return _replies(asked)


@dataclasses.dataclass(frozen=True)
class _Worker:
    """The run's end of one worker process."""

    process: psutil.Process
    connection: Connection
    rows: range

    @classmethod
    def start(cls, open_rows: Callable[[int], GymnasiumBackend], rows: range) -> "_Worker":
        ours, theirs = Pipe()
        parent = os.getpid()
        sys.stdout.flush()
        with warnings.catch_warnings():
            # JAX's threads do not survive a fork, which does no harm, as the worker may not use JAX.
            warnings.filterwarnings("ignore", ".*fork")
            child = os.fork()
        if child == 0:
            try:
                ours.close()
                # A process that the simulator forks must not hold the pipe open, which would hide this one's death.
                os.register_at_fork(after_in_child=theirs.close)
                _prepare_process(parent)
                _serve(theirs, lambda: open_rows(len(rows)))
                sys.stdout.flush()
            finally:
                os._exit(0)
        theirs.close()
        return cls(psutil.Process(child), ours, rows)

    def ask(self, method: str, *arguments: Any) -> None:
        with contextlib.suppress(OSError):  # If the worker has died, `reply` says so.
            self.connection.send((method, arguments))

    def reply(self) -> Any:
        try:
            result = self.connection.recv()
        except (EOFError, OSError):
            raise RunError(f"The worker of {self._name} {self._ending()}.") from None
        if isinstance(result, MunchausenError):
            raise result
        if isinstance(result, _Failure):
            if _JAX_REFUSALS.search(result.text):
                raise InputError("The environment uses JAX, which a worker cannot. Bind Runner.num_workers = 0.")
            raise RunError(f"The worker of {self._name} failed:\n{result.text}")
        return result

    @property
    def _name(self) -> str:
        return f"environment {self.rows[0]}" + (f" to {self.rows[-1]}" if len(self.rows) > 1 else "")

    def _ending(self) -> str:
        code = self.process.wait()
        if code is None or code >= 0:
            return f"ended with exit code {code}"
        hint = ", as the system does when it runs out of memory" if code == -signal.SIGKILL else ""
        return f"was killed by {signal.Signals(-code).name}{hint}"


@dataclasses.dataclass(frozen=True)
class _Failure:
    """The traceback of an error in the user's code. The error itself may not survive pickling."""

    text: str


def _replies(workers: Sequence[_Worker]) -> list[Any]:
    """Reads every reply before it raises an error, so that none is left over for the next call."""
    replies = []
    errors = []
    for worker in workers:
        try:
            replies.append(worker.reply())
        except MunchausenError as error:
            errors.append(error)
    if errors:
        raise errors[0]
    return replies


def _joined(parts: Sequence[Tree]) -> Tree:
    return jax.tree.map(lambda *arrays: np.concatenate(arrays), *parts)


def _prepare_process(parent: int) -> None:
    # A signal reaches the whole process group. The run saves itself first, and then closes its workers.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: None)  # Unlike SIG_IGN, it is not passed on to a simulator's program.
    for name, value in _WITHOUT_JAX.items():
        jax.config.update(name, value)
    np.random.seed(random.getrandbits(32))  # noqa: NPY002  # Otherwise all workers would draw the same numbers.

    def end_with_parent() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        time.sleep(_CLOSING_SECONDS)
        os._exit(1)

    threading.Thread(target=end_with_parent, daemon=True).start()


def _serve(connection: Connection, open_backend: Callable[[], GymnasiumBackend]) -> None:
    """Opens the environments, and then calls their backend's methods as it is asked to."""
    backend = _attempt(open_backend)
    if not isinstance(backend, GymnasiumBackend):
        connection.send(backend)
        return
    with contextlib.closing(backend), contextlib.suppress(EOFError, OSError):  # These mean that the run has died.
        connection.send(None)
        for method, arguments in iter(connection.recv, ("close", ())):
            connection.send(_attempt(getattr(backend, method), *arguments))


def _attempt(call: Callable, *arguments: Any) -> Any:
    try:
        return call(*arguments)
    except MunchausenError as error:
        return error
    except (Exception, SystemExit):
        return _Failure(traceback.format_exc().rstrip())
