"""Turns SIGTERM and Ctrl-C into a stop at the next safe point."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from types import FrameType


class Stopped(BaseException):
    """Raised at a safe point once a signal has arrived."""


@contextlib.contextmanager
def deferred_signals() -> Iterator[Callable[[], None]]:
    """Yields a function to call at safe points. The signal takes its usual effect when the block ends.

    A second Ctrl-C takes effect at once. Python delivers signals only to the main thread.
    """
    received: list[int] = []

    def note(number: int, frame: FrameType | None) -> None:
        if number == signal.SIGINT and number in received:
            raise KeyboardInterrupt
        received.append(number)

    def safe_point() -> None:
        if received:
            raise Stopped

    numbers = (signal.SIGINT, signal.SIGTERM) if threading.current_thread() is threading.main_thread() else ()
    previous = {number: signal.signal(number, note) for number in numbers}
    try:
        with contextlib.suppress(Stopped):
            yield safe_point
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler or signal.SIG_DFL)
    if received:
        raise KeyboardInterrupt if received[0] == signal.SIGINT else SystemExit(128 + received[0])
