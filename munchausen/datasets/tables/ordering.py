"""Puts a table's rows in the order of their episodes and times, and refuses an order that it would have to guess."""

import re
from typing import TYPE_CHECKING

import numpy as np

from munchausen.datasets.episodes import OBSERVATIONS
from munchausen.datasets.keys import DONES, IDS, NAMES, NEXT, TERMINALS, TIMES, NamedArrays
from munchausen.datasets.tables.roles import Roles, Table, plain
from munchausen.errors import InputError

if TYPE_CHECKING:
    from munchausen.datasets.tables.cells import Cells

_PERIOD = re.compile(r"(year|month|week|day|hour|minute|period|round|visit|stage|turn)(_(no|number|index))?")
_NO_IDS = ("n/a", "nan", "none", "null")


def put_in_order(cells: "Cells", table: Table, roles: Roles, named: NamedArrays) -> np.ndarray | None:
    """Adds any ids and step numbers to the arrays, which hold the flags. Returns the order that the rows need."""
    arrays = named.arrays
    has_flags = bool(arrays)
    ids = np.zeros(len(cells.frame), int)
    if IDS in roles:
        ids = arrays[IDS] = _read_ids(cells, roles[IDS][0])
    elif any(role in arrays and arrays[role].all() for role in (TERMINALS, DONES)):
        return None  # Each row is an episode.
    if TIMES not in roles:
        if IDS in roles:
            _check_own_order(cells, roles, ids, has_flags=has_flags)
        return None

    name = roles[TIMES][0]
    counts_steps = plain(name) in NAMES[TIMES] and not cells.is_date(name)
    is_sequential = bool(arrays) or NEXT in roles or table.ends == "timeout"
    if not (is_sequential or counts_steps):
        _check_single_decisions(cells, roles)
        return None
    times = cells.times(name)
    order = np.lexsort((times, ids))
    is_same_episode = np.diff(ids[order]) == 0
    rises = np.diff(times[order])
    is_repeated = np.isin(np.arange(len(ids)), order[1:][is_same_episode & (rises == 0)])
    starts_again = counts_steps and IDS not in roles and bool(is_repeated.any())
    if counts_steps and table.time is None and not _is_a_clock(times, ids, rises[is_same_episode], starts_again):
        if name in roles.get(OBSERVATIONS, []):
            del roles[TIMES]
            return put_in_order(cells, table, roles, named)
        raise InputError(
            f"Its column {name!r} is named as a count of steps, but does not go as one. Bind Table.time to the column "
            "that orders its rows, Table.episode to the one that tells episodes apart, or list this one in "
            "Table.observations."
        )
    if is_repeated.any() and not starts_again:
        advice = "An earlier row of its episode has that time too, so their order is unknown."
        cells.refuse(name, is_repeated, advice if IDS in roles else f"{advice} Table.episode tells episodes apart.")
    if counts_steps and (starts_again or is_sequential):  # A gap in a count is a lost row. One between dates is not.
        arrays[TIMES] = times
    return None if starts_again or (np.diff(order) > 0).all() else order


def _read_ids(cells: "Cells", name: str) -> np.ndarray:
    if not cells.is_text(name):
        return cells.numbers(name)
    indices, texts = cells.categories(name)
    missing = [index for index, text in enumerate(texts) if text.lower() in _NO_IDS]
    if missing:
        cells.refuse(name, np.isin(indices, missing), "Give that row its episode, or drop it.")
    return indices


def _is_a_clock(times: np.ndarray, ids: np.ndarray, sorted_rises: np.ndarray, starts_again: bool) -> bool:
    """Whether the numbers go as times do, and not as a temperature `T` or a pedometer's `steps` would."""
    if starts_again:
        return bool(((np.diff(times) == 1) | (times[1:] == times.min())).mean() > 0.75)
    by_episode = np.argsort(ids, kind="stable")
    is_in_order = ((np.diff(times[by_episode]) > 0) | (np.diff(ids[by_episode]) != 0)).all()
    return bool(is_in_order or np.isclose(sorted_rises, np.median(sorted_rises)).mean() >= 0.5)


def _check_own_order(cells: "Cells", roles: Roles, ids: np.ndarray, *, has_flags: bool) -> None:
    """Refuses a table without times whose rows may have been shuffled. Flags would show that later."""
    advice = "Bind Table.time to the column that orders an episode's rows, or add one."
    firsts = np.flatnonzero(np.diff(ids, prepend=ids[0] - 1))
    if not has_flags and len(np.unique(ids)) < len(firsts):
        raise InputError(f"The rows of its episodes are not together, and nothing gives their order. {advice}")
    for name in roles.get(OBSERVATIONS, []):
        if _PERIOD.fullmatch(plain(name)) and not cells.is_text(name):
            periods = cells.whole(name).groupby(ids)
            if (periods.nunique() == periods.size()).all() and (periods.diff() < 0).any():
                cells.refuse(name, periods.diff() < 0, f"That is earlier than the row before. {advice}")


def _check_single_decisions(cells: "Cells", roles: Roles) -> None:
    """Refuses a table with one row for each time and each value of some column, as for each shop in each week."""
    frame = cells.frame
    time = roles[TIMES][0]
    count = frame[time].nunique()
    for name in roles.get(OBSERVATIONS, []) if 1 < count <= len(frame) / 2 else []:
        if count * frame[name].nunique() <= 2 * len(frame) and not frame.duplicated([name, time]).any():
            raise InputError(
                f"It has one row for each {name!r} at each {time!r}. If those are episodes, bind Table.episode = "
                f"{name!r}. If each row is one decision, leave the time out with Dataset.ignored_keys = [{time!r}]."
            )
