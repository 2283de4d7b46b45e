"""Named arrays in D4RL's layout, either of all steps in a row or of each episode."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import jax
import numpy as np

from munchausen.errors import InputError
from munchausen.offline.data.episodes import ACTIONS, OBSERVATIONS, REWARDS, Episodes, Origin, spread
from munchausen.offline.data.streams import chunks
from munchausen.spec import Tree

_NEXT, _TERMINALS, _TIMEOUTS = "next_observations", "terminals", "timeouts"
_DONES = "dones"  # It may mean either kind of end.
_ALIASES = dict.fromkeys(["terminations", "terminated", "terminal"], _TERMINALS) | {"done": _DONES}
_ALIASES |= dict.fromkeys(["truncations", "truncated", "timeout"], _TIMEOUTS)
KEYS = (OBSERVATIONS, ACTIONS, REWARDS, _NEXT, _TERMINALS, _TIMEOUTS, _DONES, *_ALIASES)
D4RL_TIME_LIMIT = 1_000


def read_steps(given: Mapping[str, Any], origin: Origin, share: float, time_limit: int | None) -> Episodes:
    """Flat arrays. If nothing else in them marks a time-out, there is one after `time_limit` steps."""
    arrays = _named(given)
    count = _common_length(arrays)
    terminals, timeouts = _ends(arrays, count)
    flagged, is_last = terminals | timeouts, np.arange(count) == count - 1
    breaks = _breaks(arrays[OBSERVATIONS], arrays[_NEXT], count) if _NEXT in arrays else np.zeros(count, bool)
    ends = flagged | breaks | is_last
    if _TIMEOUTS not in arrays and not (breaks & ~flagged).any():
        ages = np.arange(count) - np.maximum.accumulate(np.where(np.roll(ends, 1), np.arange(count), 0))
        is_like_d4rl = _NEXT not in arrays and len(getattr(arrays[OBSERVATIONS], "shape", ())) == 2
        if not time_limit and is_like_d4rl and ages.max() >= D4RL_TIME_LIMIT:
            raise InputError(
                f"It marks no time-outs, and goes {ages.max() + 1:,} steps without an end. Name its environment, "
                f"add 'timeouts', or bind Dataset.time_limit to the longest that an episode can be."
            )
        ends |= (ages + 1) % (time_limit or count) == 0
    # An environment that resets itself leaves the next episode's start where the last observation should be.
    cut = ends & ~terminals & ~is_last
    has_finals = _NEXT in arrays and (breaks[cut].any() or not cut.any())

    lasts = np.flatnonzero(ends)
    lengths, chosen = np.diff(lasts, prepend=-1), spread(len(lasts), share)
    steps, lasts = np.flatnonzero(np.repeat(chosen, lengths)), lasts[chosen]
    episodes = Episodes(lengths[chosen], origin)
    rows = episodes.step_rows()
    for column in (OBSERVATIONS, ACTIONS, REWARDS):
        for piece, values in chunks(arrays[column], steps):
            episodes.write(column, rows[piece], values)
    for piece, values in chunks(arrays[_NEXT], lasts) if _NEXT in arrays else ():
        episodes.write(OBSERVATIONS, episodes.finals[piece], values)
    episodes.terminated[:], episodes.has_final[:] = terminals[lasts], has_finals
    return episodes


def read_episodes(given: Sequence[Any], origin: Origin, share: float) -> Episodes:
    """A dict of arrays for each episode."""
    given = [each for each, is_chosen in zip(given, spread(len(given), share), strict=True) if is_chosen]
    return gather_episodes([len(_named(each)[REWARDS]) for each in given], given, origin)


def gather_episodes(lengths: Sequence[int], given: Iterable[Mapping[str, Any]], origin: Origin) -> Episodes:
    """Episodes of these lengths, one at a time. Each may have one more observation than it has steps."""
    episodes = Episodes([length for length in lengths if length], origin)
    for index, arrays in enumerate(_named(each) for length, each in zip(lengths, given, strict=True) if length):
        start, length, observations = episodes.starts[index], episodes.lengths[index], arrays[OBSERVATIONS]
        if len(jax.tree.leaves(observations)[0]) == length + 1:
            arrays |= {OBSERVATIONS: _part(observations, slice(-1)), _NEXT: _part(observations, slice(1, None))}
        if _common_length(arrays, f" in episode {index:,}") != length:
            raise InputError(f"Episode {index:,} does not have the {length:,} steps that it claims.")
        terminals, timeouts = _ends(arrays, length)
        if (early := (terminals | timeouts)[:-1]).any():
            raise InputError(f"Episode {index:,} is marked as over at step {early.argmax():,} of {length:,}.")
        for column in (OBSERVATIONS, ACTIONS, REWARDS):
            episodes.write(column, slice(start, start + length), arrays[column])
        if _NEXT in arrays:
            episodes.write(OBSERVATIONS, episodes.finals[index : index + 1], _part(arrays[_NEXT], slice(-1, None)))
        episodes.terminated[index], episodes.has_final[index] = terminals[-1], _NEXT in arrays
    return episodes


def _named(given: Mapping[str, Any]) -> dict[str, Tree]:
    if not isinstance(given, Mapping):
        raise InputError("A list must hold a dict of arrays for each episode.")
    steps = len(rewards) if isinstance(rewards := given.get(REWARDS), tuple) else -1  # As `zip(*steps)` gives them.
    arrays = {_ALIASES.get(key, key): _as_arrays(key, given[key], steps) for key in reversed(KEYS) if key in given}
    if missing := [
        key for key in (OBSERVATIONS, ACTIONS, REWARDS, _DONES if _DONES in arrays else _TERMINALS) if key not in arrays
    ]:
        raise InputError(
            f"It has no {' and no '.join(map(repr, missing))}. Its keys are: {', '.join(map(str, given))}."
        )
    return arrays


def _as_arrays(key: str, value: Any, steps: int) -> Tree:
    """A tuple of observations is a Tuple space's parts, unless it has one item for each step."""
    if key in (OBSERVATIONS, _NEXT) and isinstance(value, Mapping) and value:
        return {name: _as_arrays(key, part, steps) for name, part in value.items()}
    if key in (OBSERVATIONS, _NEXT) and isinstance(value, tuple) and 0 < len(value) != steps:
        return tuple(_as_arrays(key, part, steps) for part in value)
    try:
        array = value if isinstance(getattr(value, "dtype", None), np.dtype) else np.asarray(value)
    except ValueError:
        raise InputError(f"Its {key} do not all have one shape.") from None
    if not array.shape or array.dtype.kind not in "biuf":
        parts = " Observations with several parts are a dict of such arrays." * (key == OBSERVATIONS)
        raise InputError(f"Its {key} must be an array of numbers, with a row for each step.{parts}")
    return np.asarray(array) if hasattr(array, "iloc") else array  # pandas would take rows by their labels.


def _common_length(arrays: dict[str, Tree], where: str = "") -> int:
    lengths = {(key, len(array)) for key, tree in arrays.items() for array in jax.tree.leaves(tree)}
    if len({length for _, length in lengths}) > 1:
        listed = ", ".join(f"{key} {length:,}" for key, length in sorted(lengths))
        raise InputError(f"Its arrays differ in length{where}: {listed}.")
    if not (length := lengths.pop()[1]):
        raise InputError("It holds no step.")
    return length


def _ends(arrays: dict[str, Tree], count: int) -> tuple[np.ndarray, np.ndarray]:
    def flags(key: str) -> np.ndarray:
        values = np.asarray(arrays[key][:]) if key in arrays else np.zeros(count, bool)
        if values.size != count or not ((values == 0) | (values == 1)).all():
            raise InputError(f"Its {key} must be one flag a step: True or False, 1 or 0.")
        return values.reshape(count).astype(bool)

    timeouts = flags(_TIMEOUTS)
    terminals = flags(_TERMINALS) if _TERMINALS in arrays else flags(_DONES) & ~timeouts
    return terminals, timeouts | (flags(_DONES) & ~terminals)


def _breaks(observations: Tree, successors: Tree, count: int) -> np.ndarray:
    """The steps whose successor is not the next row's observation, which must then be another episode's."""
    shapes = [jax.tree.map(lambda array: str(array.shape), tree) for tree in (observations, successors)]
    if shapes[0] != shapes[1]:
        raise InputError(f"Its observations have the shape {shapes[0]}, and its next_observations {shapes[1]}.")
    breaks = np.zeros(count, bool)
    for these, those in zip(jax.tree.leaves(observations), jax.tree.leaves(successors), strict=True):
        # The two may have been saved at different precisions.
        rounding = max([0, *(np.finfo(each.dtype).eps for each in (these, those) if each.dtype.kind == "f")])
        for piece, expected in chunks(those, np.arange(count - 1)):
            found = these[piece.start + 1 : piece.stop + 1]
            differs = (found != expected).reshape(len(found), -1).any(1)
            close = np.isclose(found[differs], expected[differs], rounding, 1e-6).reshape(-1, found[0].size).all(1)
            breaks[piece.start + np.flatnonzero(differs)[~close]] = True
    return breaks


def _part(tree: Tree, rows: slice) -> Tree:
    return jax.tree.map(lambda array: array[rows], tree)
