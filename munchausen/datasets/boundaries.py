"""Finds where episodes end in flat arrays of steps, from flags, ids, step numbers and next observations."""

from typing import Any, NamedTuple

import jax
import numpy as np

from munchausen.datasets.episodes import OBSERVATIONS
from munchausen.datasets.keys import DONES, FIRSTS, IDS, LASTS, NEXT, TERMINALS, TIMEOUTS, TIMES, NamedArrays, shape_of
from munchausen.datasets.streams import chunks
from munchausen.envs.masks import is_binary
from munchausen.errors import InputError, brief, listed
from munchausen.spec import Tree

# More steps than this without an end suggest an old D4RL file, which marks no time-outs, and not one long episode.
_LONGEST_UNMARKED = 1_000
# Interleaved episodes alternate within this many rows. An id that returns after longer runs may have been reused.
_LONGEST_TURN = 2
_END_RULES = dict.fromkeys((TERMINALS, TIMEOUTS, DONES, LASTS), "at {!r}") | {
    FIRSTS: "before {!r}",
    IDS: "where {!r} changes",
    TIMES: "where {!r} restarts or skips",
    NEXT: "where {!r} is not the next row",
}


class Ends(NamedTuple):
    is_last: np.ndarray  # For each row.
    is_terminal: np.ndarray
    has_finals: bool  # Whether the last step of a time-out has its true successor.
    cut_at: int | None  # The time limit, if it has ended an episode that nothing else does.


def order_by_episode(named: NamedArrays, count: int) -> np.ndarray | None:
    """The order of rows that puts each episode's steps together and in sequence, or None if they are so already."""
    if IDS not in named.arrays:
        return None
    ids = _numbered_ids(named)
    order = np.argsort(ids, kind="stable")
    if TIMES in named.arrays:
        times = named.arrays[TIMES].ravel()
        by_time = np.lexsort((times, ids))
        # An id that has one step number twice has been reused, and sorting would mix its episodes.
        if not ((np.diff(ids[by_time]) == 0) & (np.diff(times[by_time]) == 0)).any():
            order = by_time
    if np.array_equal(order, np.arange(count)):
        return None
    if TIMES not in named.arrays and NEXT not in named.arrays:
        _check_interleaved(named, ids, order)
    return order


def find_ends(named: NamedArrays, count: int, time_limit: int | None, *, is_reordered: bool) -> Ends:
    """The ends of episodes in `count` rows. Data that cannot mark time-outs is cut every `time_limit` steps."""
    arrays = named.arrays
    marked, is_terminal = marked_ends(named, count)
    jumps = _discontinuities(arrays[OBSERVATIONS], arrays[NEXT], count) if NEXT in arrays else np.zeros(count, bool)
    is_last = marked | jumps
    is_last[-1] = True

    shows_timeouts = (is_last & ~_flagged_ends(named, count)[0])[:-1].any()
    cut_at = None
    if not shows_timeouts and not arrays.keys() & {TIMEOUTS, LASTS, FIRSTS, IDS}:
        ages = _ages(is_last)
        is_vector = len(getattr(arrays[OBSERVATIONS], "shape", ())) == 2
        if not time_limit and is_vector and NEXT not in arrays and ages.max() >= _LONGEST_UNMARKED:
            raise InputError(
                f"It marks no time-outs, and goes {ages.max() + 1:,} steps without an end. Name its environment, "
                f"add 'timeouts', or bind Dataset.time_limit to the longest that an episode can be."
            )
        if time_limit and (~is_last & ((ages + 1) % time_limit == 0)).any():
            is_last |= (ages + 1) % time_limit == 0
            cut_at = time_limit
    if has_only_dones(named) and time_limit:
        is_terminal &= _ages(is_last) + 1 != time_limit

    # An environment that resets itself leaves the next episode's start where the last observation should be.
    timed_out = np.flatnonzero((is_last & ~is_terminal)[:-1])
    has_finals = NEXT in arrays and (not len(timed_out) or jumps[timed_out].any())
    if has_finals and is_reordered:  # After sorting, that start may be any episode's, and not the next row.
        starts = _distinct_rows(arrays[OBSERVATIONS], np.flatnonzero(np.roll(is_last, 1)))
        has_finals = starts.isdisjoint(_distinct_rows(arrays[NEXT], np.flatnonzero(is_last & ~is_terminal)))
    return Ends(is_last, is_terminal, bool(has_finals), cut_at)


def marked_ends(named: NamedArrays, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Flags the rows after which a flag, an id or a step number says that an episode is over, and the terminations."""
    is_last, is_terminal = _flagged_ends(named, count)
    is_last[:-1] |= _flags(named, FIRSTS, count)[1:]
    if IDS in named.arrays:
        is_last[:-1] |= np.diff(_numbered_ids(named)) != 0
    if TIMES in named.arrays and count > 1:
        is_last[:-1] |= _step_number_jumps(named, is_last)
    return is_last, is_terminal


def last_rows(named: NamedArrays, count: int) -> np.ndarray:
    """Flags each episode's last row, for data in which no flag says how episodes end. A gap is not an end."""
    if IDS in named.arrays:
        ids = _numbered_ids(named)
        return np.isin(np.arange(count), count - 1 - np.unique(ids[::-1], return_index=True)[1])
    is_last = _flagged_ends(named, count)[0]
    is_last[:-1] |= _flags(named, FIRSTS, count)[1:]
    if TIMES in named.arrays:
        is_last[:-1] |= np.diff(named.arrays[TIMES].ravel().astype(np.float64)) <= 0
    if NEXT in named.arrays:
        is_last |= _discontinuities(named.arrays[OBSERVATIONS], named.arrays[NEXT], count)
    is_last[-1] = True
    return is_last


def rows_after_gaps(named: NamedArrays, count: int) -> np.ndarray:
    """Flags the rows whose step number skips some, although nothing else has ended their episode."""
    if TIMES not in named.arrays:
        return np.zeros(count, bool)
    others = {role: array for role, array in named.arrays.items() if role != TIMES}
    is_last = marked_ends(NamedArrays(others, named.keys), count)[0]
    return np.append(False, (np.diff(named.arrays[TIMES].ravel().astype(np.float64)) > 1) & ~is_last[:-1])


def has_only_dones(named: NamedArrays) -> bool:
    """Whether one flag serves for terminations and time-outs, as in Gym before 0.26."""
    return TERMINALS not in named.arrays and TIMEOUTS not in named.arrays


def check_suspects(suspects: dict[str, Any], is_last: np.ndarray, order: np.ndarray | None = None) -> None:
    """Refuses unrecognised keys whose names suggest episode boundaries, unless they agree with those found."""
    keys = [key for key, value in suspects.items() if not _agrees(value, is_last, order)]
    if keys:
        raise InputError(
            f"Its {listed(keys, 4)} may mark episodes, and other ones than the {is_last.sum():,} that were found. "
            "If so, give an 'episode_id' or 'timeouts' for each step. "
            f"If not, bind Dataset.ignored_keys = {brief(keys)}."
        )


def describe_ends(named: NamedArrays, cut_at: int | None) -> str:
    """How the ends of episodes were decided, for a run's first lines."""
    read = named.keys.keys() & named.arrays.keys()
    rules = [wording.format(named.keys[role]) for role, wording in _END_RULES.items() if role in read]
    if cut_at:
        rules.append(f"after {cut_at:,} steps, the time limit")
    return f"Episodes end {', '.join(rules)}."


def describe_dones(key: str | None, terminated_lengths: np.ndarray, longest: int, time_limit: int | None) -> str:
    """A note on how `dones` were read, as they do not tell a termination from a time-out. The data may have no key."""
    end = repr(key) if key else "An episode's last step"
    if time_limit:
        return f"{end} is read as a time-out at step {time_limit:,}, the time limit, and otherwise as a termination."
    note = f"{end} is read as a termination."
    count = int((terminated_lengths == longest).sum())
    if longest > 1 and count >= max(2, 0.01 * len(terminated_lengths)):
        note += (
            f" {count:,} episodes end at step {longest:,}, and none later. "
            f"If that is a time limit, bind Dataset.time_limit = {longest}."
        )
    return note


def _flagged_ends(named: NamedArrays, count: int) -> tuple[np.ndarray, np.ndarray]:
    timeouts = _flags(named, TIMEOUTS, count)
    dones = _flags(named, DONES, count)
    terminals = _flags(named, TERMINALS, count) if TERMINALS in named.arrays else dones & ~timeouts
    return terminals | timeouts | dones | _flags(named, LASTS, count), terminals


def _flags(named: NamedArrays, role: str, count: int) -> np.ndarray:
    if role not in named.arrays:
        return np.zeros(count, bool)
    values = np.asarray(named.arrays[role][:])
    if values.size != count or not is_binary(values):
        raise InputError(f"Its {named.keys[role]} must be one flag a step: True or False, 1 or 0.")
    return values.reshape(count).astype(bool)


def _numbered_ids(named: NamedArrays) -> np.ndarray:
    """Each row's episode, counted in the order in which the ids first appear."""
    ids = named.arrays[IDS].ravel()
    if ids.dtype.kind == "f" and np.isnan(ids).any():
        raise InputError(f"Its {named.keys[IDS]} is NaN in row {np.isnan(ids).argmax():,}.")
    ids = ids.astype(str) if ids.dtype == object else ids
    _, firsts, inverse = np.unique(ids, return_index=True, return_inverse=True)
    return np.argsort(np.argsort(firsts))[inverse]


def _check_interleaved(named: NamedArrays, ids: np.ndarray, order: np.ndarray) -> None:
    """Refuses ids that come back later, if shuffled rows or reused ids could explain that as well as interleaving."""
    count = len(ids)
    is_flagged = _flagged_ends(named, count)[0][order]
    ends_early = (is_flagged[:-1] & (np.diff(ids[order]) == 0)).any()
    turns = np.diff(np.flatnonzero(np.diff(ids, prepend=-1, append=-1)))
    marks_every_end = named.arrays.keys() & {TIMEOUTS, LASTS, FIRSTS}
    if ends_early or (np.median(turns) > _LONGEST_TURN and not marks_every_end):
        raise InputError(
            f"Values of its {named.keys[IDS]!r} come back after other ones, and nothing tells whether those rows go on "
            "with the same episode. Give each episode an id of its own, and each row its number in it as 'step'."
        )


def _step_number_jumps(named: NamedArrays, is_last: np.ndarray) -> np.ndarray:
    """Flags [rows − 1] the rows after which the step number restarts, or skips steps that were not logged."""
    times = named.arrays[TIMES].ravel().astype(np.float64)
    rises = np.diff(times)
    restarts = rises <= 0
    strays = restarts & ~is_last[:-1] & (times[1:] > times.min())
    if NEXT not in named.arrays and 4 * strays.sum() > len(times):
        key = named.keys[TIMES]
        raise InputError(
            f"Its {key!r} does not rise from row to row. If several episodes are interleaved, add 'episode_id'. "
            f"If it does not count steps, bind Dataset.ignored_keys = [{key!r}]."
        )
    counts_steps = (times % 1 == 0).all() and 2 * (rises == 1).sum() >= (rises > 0).sum()
    return rises != 1 if counts_steps else restarts


def _ages(is_last: np.ndarray) -> np.ndarray:
    """How many steps into its episode each row is."""
    rows = np.arange(len(is_last))
    return rows - np.maximum.accumulate(np.where(np.roll(is_last, 1), rows, 0))


def _agrees(value: Any, is_last: np.ndarray, order: np.ndarray | None) -> bool:
    """Whether a key, read as an id, a counter, a flag or a list of episodes, would add no end to these."""
    shape = shape_of(value)
    if not shape or np.prod(shape[1:]) != 1:
        return True
    if shape[0] != len(is_last):
        return shape[0] == is_last.sum()
    values = np.asarray(value[:]).ravel()
    values = values if order is None else values[order]
    values = values.astype(str) if values.dtype == object else values
    goes_on = ~is_last[:-1]
    before, after = values[:-1][goes_on], values[1:][goes_on]
    if (before == after).all() or (before < after).all():
        return True
    # A flag has one value at every step but each episode's last, or at every step but its first.
    return len(np.unique(before)) == 1 or len(np.unique(after)) == 1


def _discontinuities(observations: Tree, successors: Tree, count: int) -> np.ndarray:
    """Flags the rows whose next observation differs from the following row's observation: an episode ends there."""
    shapes = [jax.tree.map(lambda array: str(array.shape), tree) for tree in (observations, successors)]
    if shapes[0] != shapes[1]:
        raise InputError(
            f"Its observations have the shape {brief(shapes[0])}, and its next_observations {brief(shapes[1])}."
        )
    jumps = np.zeros(count, bool)
    for these, those in zip(jax.tree.leaves(observations), jax.tree.leaves(successors), strict=True):
        # The two may have been saved at different precisions.
        rounding = max([0, *(np.finfo(each.dtype).eps for each in (these, those) if each.dtype.kind == "f")])
        for piece, expected in chunks(those, np.arange(count - 1)):
            found = these[piece.start + 1 : piece.stop + 1]
            differs = (found != expected).reshape(len(found), -1).any(1)
            close = np.isclose(found[differs], expected[differs], rounding, 1e-6).reshape(-1, found[0].size).all(1)
            jumps[piece.start + np.flatnonzero(differs)[~close]] = True
    return jumps


def _distinct_rows(observations: Tree, rows: np.ndarray) -> set[bytes]:
    parts = jax.tree.leaves(observations)
    return {b"".join(np.float32(part[row]).tobytes() for part in parts) for row in rows}
