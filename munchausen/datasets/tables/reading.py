"""Turns a table into episodes: puts its rows in order, finds their ends, and makes its columns arrays."""

import os
import re
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from munchausen.columns import Column
from munchausen.datasets.arrays import ReadOptions, read_named
from munchausen.datasets.boundaries import last_rows
from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, REWARDS, Episodes, Origin
from munchausen.datasets.keys import (
    DONES,
    FIRSTS,
    IDS,
    LASTS,
    MASKS,
    NAMES,
    NEXT,
    PROPENSITIES,
    TERMINALS,
    TIMEOUTS,
    TIMES,
    NamedArrays,
)
from munchausen.datasets.tables.roles import Roles, Table, plain
from munchausen.errors import InputError, brief, listed, require_extra

if TYPE_CHECKING:
    from munchausen.datasets.tables.cells import Cells

MOST_CATEGORIES = 1_000
_FILE_NAME = re.compile(r".*\.(parquet|pq|[ct]sv(\.gz)?)", re.IGNORECASE | re.DOTALL)
_END_FLAGS = (TERMINALS, TIMEOUTS, DONES, LASTS, FIRSTS)
_IDENTIFIER = re.compile(r"(.*_)?(uu)?id|(session|rollout|run|trial|game|patient|subject|customer|user)(_(no|number))?")
_PERIOD = re.compile(r"(year|month|week|day|hour|minute|period|round|visit|stage|turn)(_(no|number|index))?")
_TITLES = {
    IDS: "episode",
    TIMES: "time",
    ACTIONS: "action",
    REWARDS: "reward",
    PROPENSITIES: "propensity",
    MASKS: "action mask",
    NEXT: "next observation",
} | dict.fromkeys(_END_FLAGS, "ends")


def is_table(source: Any) -> bool:
    """Whether it is a DataFrame, or the name of a CSV or a Parquet file."""
    if isinstance(source, str | os.PathLike):
        return bool(_FILE_NAME.fullmatch(Path(source).name))
    return hasattr(source, "iloc") and hasattr(source, "columns")


def read_table(source: Any, table: Table, options: ReadOptions) -> Episodes:
    """Reads a DataFrame, or the file at a path."""
    require_extra("A table", "offline", "pandas", "pyarrow")
    from munchausen.datasets.tables.cells import Cells

    cells = Cells(source)
    roles = table.roles([*cells.frame], options.ignored_keys)
    named = NamedArrays(keys={role: names[0] for role, names in roles.items()})
    named.arrays = {role: cells.flags(roles[role][0]) for role in _END_FLAGS if role in roles}
    order = _put_in_order(cells, roles, named)
    is_sequential = bool(named.arrays) or NEXT in roles
    if table.observations is None:
        _leave_out_identifiers(cells, roles)
    columns = _read_observations(cells, roles, named)
    action_names = _read_actions(cells, roles[ACTIONS], named)
    named.arrays |= {role: cells.numbers(roles[role][0]) for role in (REWARDS, PROPENSITIES) if role in roles}
    if MASKS in roles:
        named.arrays[MASKS] = np.stack([cells.flags(name) for name in roles[MASKS]], axis=1)
    if order is not None:
        named.arrays = {role: array[order] for role, array in named.arrays.items()}
    _complete_ends(named, table, is_sequential=is_sequential)
    used = {name for names in roles.values() for name in names}
    named.left_out = [name for name in cells.frame if name not in used]

    episodes = read_named(named, Origin(source.stem if isinstance(source, Path) else "table"), options)
    episodes.observation_columns = columns
    episodes.action_names = action_names
    episodes.column_notes = _describe(roles, columns)
    if not is_sequential:
        episodes.notes = ["Nothing marks episodes, so each row is one decision. Table.episode would name their column."]
    elif IDS in roles and TIMES not in roles:
        episodes.notes.append("An episode's rows are taken in the table's order. Table.time would name a column.")
    elif table.ends and not named.keys.keys() & {TERMINALS, DONES}:
        episodes.notes.append(f"An episode's last row is a {table.ends}, as Table.ends says.")
    return episodes


def _put_in_order(cells: "Cells", roles: Roles, named: NamedArrays) -> np.ndarray | None:
    """Adds any ids and step numbers to the arrays. Returns the order that the rows need, unless it is their own."""
    ids = np.zeros(len(cells.frame), int)
    if IDS in roles:
        name = roles[IDS][0]
        ids = named.arrays[IDS] = cells.categories(name)[0] if cells.is_text(name) else cells.numbers(name)
    if TIMES not in roles:
        if IDS in roles:
            _check_own_order(cells, roles, ids, has_flags=len(named.arrays) > 1)
        return None
    name = roles[TIMES][0]
    counts_steps = plain(name) in NAMES[TIMES] and not cells.is_date(name)
    if not (named.arrays or counts_steps or NEXT in roles):  # Single decisions have no order.
        return None

    times = cells.times(name)
    order = np.lexsort((times, ids))
    is_repeated = np.zeros(len(ids), bool)
    is_repeated[order[1:]] = (np.diff(ids[order]) == 0) & (np.diff(times[order]) == 0)
    if counts_steps and is_repeated.any() and IDS not in roles:  # The count starts again with each episode.
        named.arrays[TIMES] = times
        return None
    if is_repeated.any():
        advice = "An earlier row of its episode has that time too, so their order is unknown."
        cells.refuse(name, is_repeated, advice if IDS in roles else f"{advice} Table.episode tells episodes apart.")
    if counts_steps and named.arrays:  # A gap in a count is a lost row. One between dates is not.
        named.arrays[TIMES] = times
    return order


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


def _leave_out_identifiers(cells: "Cells", roles: Roles) -> None:
    """A column that only names each row teaches nothing. One that names groups of rows may mark episodes."""
    for name in [*roles.get(OBSERVATIONS, [])]:
        is_identifier = bool(_IDENTIFIER.fullmatch(plain(name)))
        if (is_identifier or cells.holds_categories(name)) and cells.frame[name].is_unique and NEXT not in roles:
            roles[OBSERVATIONS].remove(name)
        elif is_identifier and IDS not in roles:
            raise InputError(
                f"Its column {name!r} may tell episodes apart. If so, bind Table.episode = {name!r}. If not, leave it "
                f"out with Dataset.ignored_keys = [{name!r}], or list it in Table.observations."
            )


def _read_observations(cells: "Cells", roles: Roles, named: NamedArrays) -> tuple[Column, ...]:
    names = roles.get(OBSERVATIONS)
    if not names:
        raise InputError("It has no column for the observations. Table.observations names them.")
    columns = []
    vectors = {role: np.empty((len(cells.frame), len(names))) for role in (OBSERVATIONS, NEXT) if role in roles}
    for index, name in enumerate(names):
        own = {role: roles[role][index] for role in vectors}
        categories = None
        if cells.holds_categories(name):
            found = {role: _categories(cells, each) for role, each in own.items()}
            categories = tuple(sorted({text for _, texts in found.values() for text in texts}))
            values = {role: np.searchsorted(categories, texts)[indices] for role, (indices, texts) in found.items()}
        else:
            values = {role: cells.numbers(each) for role, each in own.items()}
        is_the_state = len(names) == 1 and plain(name) in NAMES[OBSERVATIONS]
        if is_the_state and not categories and values[OBSERVATIONS].dtype.kind == "i":  # Its numbers name states.
            states = np.unique(np.concatenate([*values.values()]))
            categories = tuple(states.tolist()) if len(states) <= MOST_CATEGORIES else None
        columns.append(Column(name, categories))
        for role in vectors:
            vectors[role][:, index] = values[role]
    named.arrays |= vectors
    return tuple(columns)


def _categories(cells: "Cells", name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """As `Cells.categories`, for text from which a network can learn."""
    leave_out = f"Dataset.ignored_keys = [{name!r}] leaves it out."
    if cells.is_date(name):
        raise InputError(f"Its column {name!r} holds dates. If they order its rows, bind Table.time. {leave_out}")
    indices, texts = cells.categories(name)
    if len(texts) > MOST_CATEGORIES:
        raise InputError(
            f"Its column {name!r} has {len(texts):,} distinct texts, and at most {MOST_CATEGORIES:,} can be "
            f"categories. If it tells episodes apart, bind Table.episode. {leave_out}"
        )
    spellings: dict[str, str] = {}
    for index, text in enumerate(texts):
        first = spellings.setdefault(text.lower().rstrip("."), text)
        if first != text:
            cells.refuse(name, indices == index, f"It also holds {first!r}. Spell both alike.")
    return indices, texts


def _read_actions(cells: "Cells", names: list[str], named: NamedArrays) -> tuple[str, ...] | None:
    """Adds the actions to the arrays. If they are texts, it adds their indices and returns those texts."""
    if len(names) == 1 and cells.holds_categories(names[0]):
        named.arrays[ACTIONS], texts = _categories(cells, names[0])
        return texts
    actions = np.stack([cells.numbers(name) for name in names], axis=1)
    named.arrays[ACTIONS] = actions[:, 0] if len(names) == 1 else actions
    return None


def _complete_ends(named: NamedArrays, table: Table, *, is_sequential: bool) -> None:
    """Adds the flags that say how episodes end, where no column does. The rows are in order."""
    arrays = named.arrays
    count = len(arrays[ACTIONS])
    if not is_sequential:
        arrays[TERMINALS] = np.ones(count, bool)
    if TERMINALS in arrays:
        return
    if DONES not in arrays:
        arrays[DONES] = last_rows(named, count)
    if table.ends == "terminal":
        arrays[TERMINALS] = arrays[DONES] & ~arrays.get(TIMEOUTS, np.False_)
    elif table.ends == "timeout":
        arrays[TIMEOUTS] = arrays[DONES] | arrays.get(TIMEOUTS, np.False_)


def _describe(roles: Roles, columns: tuple[Column, ...]) -> list[str]:
    uses = [f"{title} {listed(roles[role])}" for role, title in _TITLES.items() if role in roles]
    seen = [
        f"{each.name!r} ({len(each.categories)} categories)" if each.categories else repr(each.name) for each in columns
    ]
    return [f"Columns: {'; '.join(uses)}.", f"Observations: {brief(', '.join(seen), 2_000)}."]
