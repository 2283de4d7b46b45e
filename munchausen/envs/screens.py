"""Lets a trained policy play on the screens that `gymnasium.make("ALE/...")` shows."""

import functools

import numpy as np

_SCREEN_WIDTH = 160
_LUMINANCE = np.array([0.2989, 0.587, 0.114], np.float32)


def as_frame(observation: np.ndarray, size: int) -> np.ndarray:
    """A raw screen, made grey and shrunk by area as in training. Anything else passes through."""
    screen = np.asarray(observation)
    if screen.ndim not in (2, 3) or screen.shape[1] != _SCREEN_WIDTH:
        return screen
    grey = (screen @ _LUMINANCE).round() if screen.ndim == 3 else screen
    return (_shares(len(grey), size) @ grey @ _shares(_SCREEN_WIDTH, size).T).round()


@functools.cache
def _shares(before: int, after: int) -> np.ndarray:
    """How much of each new pixel [after] each old pixel [before] covers."""
    edges = np.linspace(0, before, after + 1)[:, None]
    return (np.diff(np.clip(edges - np.arange(before), 0, 1), axis=0) * after / before).astype(np.float32)
