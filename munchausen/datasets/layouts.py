"""Two ways to keep several episodes in one dict of arrays, other than a row for each step."""

import collections
import itertools
import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from munchausen.datasets.keys import ROLES, SPLITS, shape_of
from munchausen.errors import InputError

_NUMBERED = re.compile(r"(?P<name>[a-z_]+)_(?P<episode>\d+)(?:_(?P<part>\d+))?")


def as_episodes(given: Mapping[Any, Any]) -> list[dict[str, Any]] | None:
    """A dict for each episode, or None if the arrays have a row for each step."""
    if "num_episodes" in given and "actions_0" in given:
        return _by_number(given)
    if SPLITS in given and len(shape_of(given[SPLITS])) == 1:
        return _by_splits(given)
    return None


def _by_number(given: Mapping[Any, Any]) -> list[dict[str, Any]]:
    """Each key has its episode's number, as d3rlpy 2 writes them. A second number is that of a tuple's part."""
    episodes: dict[int, dict[str, Any]] = collections.defaultdict(dict)
    for match in sorted(filter(None, map(_NUMBERED.fullmatch, given)), key=lambda match: int(match["part"] or 0)):
        episode = episodes[int(match["episode"])]
        value = given[match[0]]
        episode[match["name"]] = (*episode.get(match["name"], ()), value) if match["part"] else value
    return [episodes[number] for number in sorted(episodes)]


def _by_splits(given: Mapping[Any, Any]) -> list[dict[str, Any]] | None:
    """`indices` has the row at which each episode but the first starts, as the imitation library writes it.

    An array has a row for each step or for each episode. The observations have both, as they include the final ones.
    """
    arrays = {key: value for key, value in given.items() if key in ROLES}
    steps = min((len(value) for key, value in arrays.items() if ROLES[key] == "actions"), default=0)
    splits = np.asarray(given[SPLITS][:])
    count = len(splits) + 1
    if not any(shape_of(value)[:1] == (steps + count,) for value in arrays.values()):  # The key means something else.
        return None
    edges = np.array([0, *splits, steps])
    if (len(splits) and splits.dtype.kind not in "iu") or (np.diff(edges) <= 0).any():
        raise InputError(f"Its {SPLITS!r} must be rising row numbers, at which episodes start.")
    episodes: list[dict[str, Any]] = [dict.fromkeys(given.keys() - arrays.keys() - {SPLITS}) for _ in range(count)]
    for key, value in arrays.items():
        array = np.asarray(value[:])
        cuts = {steps: edges, steps + count: edges + np.arange(count + 1)}.get(len(array))
        if cuts is None and len(array) != count:
            raise InputError(f"Its {key} have {len(array):,} rows, for {steps:,} steps in {count:,} episodes.")
        parts = array if cuts is None else (array[start:stop] for start, stop in itertools.pairwise(cuts))
        for episode, part in zip(episodes, parts, strict=True):
            episode[key] = part
    return episodes
