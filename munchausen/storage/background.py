"""One thread that writes files in order, while training goes on."""

import collections
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor

# Each waiting job holds a copy of what it writes, so a slow disk must slow the run, not fill the memory.
_MOST_WAITING = 4


class BackgroundWriter:
    """Runs jobs in order. After one fails no later one runs, and the caller gets the error."""

    def __init__(self) -> None:
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="munchausen-writer")
        self._jobs: collections.deque[Future] = collections.deque()
        self._failed = False

    def submit(self, job: Callable[[], None]) -> None:
        self.wait(leave=_MOST_WAITING - 1)
        self._jobs.append(self._thread.submit(self._run, job))

    def poll(self) -> None:
        """Raises the error of a job that has failed."""
        while self._jobs and self._jobs[0].done():
            self._jobs.popleft().result()

    def wait(self, leave: int = 0) -> None:
        while len(self._jobs) > leave:
            self._jobs.popleft().result()

    def close(self) -> None:
        self._thread.shutdown()

    def _run(self, job: Callable[[], None]) -> None:
        if not self._failed:
            self._failed = True
            job()
            self._failed = False
