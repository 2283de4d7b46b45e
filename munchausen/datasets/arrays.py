"""Reads dicts of arrays in D4RL's layout: one dict for all steps, or one for each episode."""

import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from munchausen.datasets import boundaries
from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, REWARDS, Episodes, Origin, spread
from munchausen.datasets.keys import (
    DONES,
    MASKS,
    NEXT,
    NEXT_MASKS,
    PROPENSITIES,
    TERMINALS,
    TIMEOUTS,
    NamedArrays,
    is_info,
    match_keys,
)
from munchausen.datasets.streams import chunks
from munchausen.errors import InputError, brief
from munchausen.spec import Tree


class ReadOptions(NamedTuple):
    """How a data set is to be read."""

    share: float = 1.0
    time_limit: int | None = None
    ignored_keys: tuple[str, ...] = ()


def read_steps(given: Mapping[str, Any], origin: Origin, options: ReadOptions) -> Episodes:
    """Flat arrays, with a row for each step."""
    named = match_keys(given, options.ignored_keys)
    count = _common_length(named)
    if not named.arrays.keys() & {TERMINALS, DONES}:
        # Without a mark of any kind, which only cloning allows, steps need not follow from one another.
        is_marked = named.arrays.keys() - {OBSERVATIONS, ACTIONS, MASKS, PROPENSITIES}
        named.arrays[DONES] = boundaries.last_rows(named, count) if is_marked else np.ones(count, bool)
    return read_named(named, origin, options)


def read_named(named: NamedArrays, origin: Origin, options: ReadOptions) -> Episodes:
    """Flat arrays whose roles are known."""
    count = _common_length(named)
    order = boundaries.order_by_episode(named, count)
    if order is not None:
        named.arrays = jax.tree.map(lambda array: array[:][order], named.arrays)
    ends = boundaries.find_ends(named, count, options.time_limit, is_reordered=order is not None)
    boundaries.check_suspects(named.suspects, ends.is_last, order)

    lasts = np.flatnonzero(ends.is_last)
    lengths = np.diff(lasts, prepend=-1)
    chosen = spread(len(lasts), options.share)
    steps = np.flatnonzero(np.repeat(chosen, lengths))  # Rows of the given arrays, as `lasts` are.
    lasts = lasts[chosen]
    episodes = Episodes(lengths[chosen], origin)
    rows = episodes.step_rows()
    episodes.has_rewards = REWARDS in named.arrays
    arrays = {REWARDS: np.zeros(count)} | named.arrays
    if PROPENSITIES in arrays:
        episodes.write_propensities(rows, arrays[PROPENSITIES][steps])
    for column in (OBSERVATIONS, ACTIONS, REWARDS):
        for piece, values in chunks(arrays[column], steps):
            episodes.write(column, rows[piece], values)
    if NEXT in arrays:
        for piece, values in chunks(arrays[NEXT], lasts):
            episodes.write(OBSERVATIONS, episodes.finals[piece], values)
    if MASKS in arrays:
        episodes.write_masks(named.keys[MASKS], rows, arrays[MASKS][:][steps])
        if NEXT_MASKS in arrays:
            episodes.write_masks(named.keys[MASKS], episodes.finals, arrays[NEXT_MASKS][:][lasts])
    episodes.terminated[:] = ends.is_terminal[lasts]
    episodes.has_final[:] = ends.has_finals
    episodes.follows_gap[:] = boundaries.rows_after_gaps(named, count)[lasts - episodes.lengths + 1]

    episodes.left_out = named.left_out
    episodes.notes.append(boundaries.describe_ends(named, ends.cut_at))
    if order is not None:
        episodes.notes.append("The rows were not in order, and have been sorted into their episodes.")
    _note_doubtful_ends(episodes, named, options.time_limit)
    return episodes


def read_episodes(given: Sequence[Any], origin: Origin, options: ReadOptions) -> Episodes:
    """A dict of arrays for each episode."""
    match = functools.partial(match_keys, ignored=options.ignored_keys, is_episode=True)
    chosen = np.flatnonzero(spread(len(given), options.share)) if given else np.zeros(0, int)
    named = [match(given[index]) for index in chosen.tolist()]
    lengths = np.array([len(each.arrays[REWARDS if REWARDS in each.arrays else ACTIONS]) for each in named], int)
    episodes = gather_episodes(lengths.tolist(), named, origin, options.time_limit)

    # An environment that resets itself leaves the next episode's start where the last observation should be.
    following = chosen[lengths > 0] + 1
    timed_out = np.flatnonzero(episodes.has_final & ~episodes.terminated & (following < len(given)))
    if len(timed_out) and all(
        _starts_at(episodes, episodes.finals[index], match(given[int(following[index])])) for index in timed_out
    ):
        episodes.has_final[:] = False
    return episodes


def gather_episodes(
    lengths: Sequence[int], given: Iterable[NamedArrays], origin: Origin, time_limit: int | None
) -> Episodes:
    """Copies episodes of known `lengths` one at a time. Each may have one more observation than it has steps."""
    episodes = Episodes([length for length in lengths if length], origin)
    left_out: dict[str, None] = {}
    for index, named in enumerate(each for length, each in zip(lengths, given, strict=True) if length):
        _write_episode(episodes, index, named, time_limit)
        left_out |= dict.fromkeys(named.left_out)
    episodes.left_out = [*left_out]
    episodes.notes.append("The data lists its episodes one by one.")
    _note_doubtful_ends(episodes, named, time_limit)
    return episodes


def _write_episode(episodes: Episodes, index: int, named: NamedArrays, time_limit: int | None) -> None:
    length = episodes.lengths[index]
    arrays = named.arrays
    for role, next_role in ((OBSERVATIONS, NEXT), (MASKS, NEXT_MASKS)):
        if role in arrays and len(jax.tree.leaves(arrays[role])[0]) == length + 1:
            arrays[next_role] = _part(arrays[role], slice(1, None))
            arrays[role] = _part(arrays[role], slice(-1))
    if not arrays.keys() & {TERMINALS, DONES}:
        arrays[DONES] = np.arange(length) == length - 1
    if _common_length(named, f" in episode {index:,}") != length:
        raise InputError(f"Episode {index:,} does not have the {length:,} steps that it claims.")
    is_last, is_terminal = boundaries.marked_ends(named, length)
    if is_last[:-1].any():
        raise InputError(f"Episode {index:,} is marked as over at step {is_last.argmax():,} of {length:,}.")
    # The data already comes in episodes, so counters and flags in the environment's infos cannot override them.
    suspects = {key: value for key, value in named.suspects.items() if not is_info(key)}
    boundaries.check_suspects(suspects, np.arange(length) == length - 1)

    steps = slice(episodes.starts[index], episodes.finals[index])
    final = episodes.finals[index : index + 1]
    episodes.has_rewards &= REWARDS in arrays
    for column in (OBSERVATIONS, ACTIONS, REWARDS):
        episodes.write(column, steps, arrays.get(column, np.zeros(length)))
    if PROPENSITIES in arrays:
        episodes.write_propensities(steps, arrays[PROPENSITIES])
    if NEXT in arrays:
        episodes.write(OBSERVATIONS, final, _part(arrays[NEXT], slice(-1, None)))
    if MASKS in arrays:
        episodes.write_masks(named.keys[MASKS], steps, arrays[MASKS][:])
        if NEXT_MASKS in arrays:
            episodes.write_masks(named.keys[MASKS], final, arrays[NEXT_MASKS][-1:])
    episodes.terminated[index] = is_terminal[-1] and not (boundaries.has_only_dones(named) and length == time_limit)
    episodes.has_final[index] = NEXT in arrays


def _starts_at(episodes: Episodes, row: int, episode: NamedArrays) -> bool:
    """Whether the observation in that row is the `episode`'s first."""
    columns = jax.tree.leaves(episodes.columns[OBSERVATIONS])
    pairs = zip(columns, jax.tree.leaves(episode.arrays[OBSERVATIONS]), strict=False)
    return all(np.array_equal(column[row : row + 1], part[:1].astype(column.dtype)) for column, part in pairs)


def _note_doubtful_ends(episodes: Episodes, named: NamedArrays, time_limit: int | None) -> None:
    lengths = episodes.lengths[episodes.terminated]
    if boundaries.has_only_dones(named):
        episodes.notes.append(
            boundaries.describe_dones(named.keys.get(DONES), lengths, int(episodes.lengths.max()), time_limit)
        )
    elif named.keys.keys() & {TERMINALS, TIMEOUTS, DONES} == {TERMINALS} and time_limit in lengths:
        episodes.notes.append(
            f"{named.keys[TERMINALS]!r} terminates {(lengths == time_limit).sum():,} episode(s) exactly at the time "
            "limit. If it is set at time-outs too, call it 'dones'."
        )


def _common_length(named: NamedArrays, where: str = "") -> int:
    lengths = {
        (named.keys.get(role, role), len(array))
        for role, tree in named.arrays.items()
        for array in jax.tree.leaves(tree)
    }
    if len({length for _, length in lengths}) > 1:
        each = ", ".join(f"{key} {length:,}" for key, length in sorted(lengths))
        raise InputError(f"Its arrays differ in length{where}: {brief(each, 300)}.")
    length = lengths.pop()[1]
    if not length:
        raise InputError("It holds no step.")
    return length


def _part(tree: Tree, rows: slice) -> Tree:
    return jax.tree.map(lambda array: array[rows], tree)
