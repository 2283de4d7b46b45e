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
from munchausen.datasets.tables.ordering import put_in_order
from munchausen.datasets.tables.roles import Roles, Table, plain
from munchausen.errors import InputError, brief, listed, require_extra

if TYPE_CHECKING:
    from munchausen.datasets.tables.cells import Cells

MOST_CATEGORIES = 1_000
_LEAST_ROWS_OF_FREE_TEXT = 30  # In fewer rows, categories may all differ by chance.
_FILE_NAME = re.compile(r".*\.(parquet|pq|[ct]sv(\.gz)?)", re.IGNORECASE | re.DOTALL)
_END_FLAGS = (TERMINALS, TIMEOUTS, DONES, LASTS, FIRSTS)
_IDENTIFIER = re.compile(
    r"(.*_)?(uu)?id|(session|rollout|run|trial|game|patient|subject|customer|user|mrn)(_(no|number))?"
)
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
    categories = table.named("categories", [*cells.frame])
    ignored = [name for name in cells.frame if {name, name.rpartition("[")[0]} & {*options.ignored_keys}]
    roles = table.roles([*cells.frame], ignored)
    whole_actions = [name for name in roles[ACTIONS] if cells.frame[name].dtype.kind == "i"]
    cells.check_codes([*categories, *roles.get(IDS, []), *whole_actions])
    cells.read_as_categories(categories)
    named = NamedArrays(keys={role: names[0] for role, names in roles.items()})
    named.arrays = {role: cells.flags(roles[role][0]) for role in _END_FLAGS if role in roles}
    order = put_in_order(cells, table, roles, named)
    is_sequential = bool(named.arrays) or NEXT in roles or table.ends == "timeout"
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
    named.left_out = [*dict.fromkeys(name.rpartition("[")[0] or name for name in cells.frame if name not in used)]

    episodes = read_named(named, Origin(source.stem if isinstance(source, Path) else "table"), options)
    episodes.observation_columns = columns
    episodes.action_names = action_names
    episodes.column_notes = _describe(roles, columns)
    if not is_sequential:
        episodes.notes = ["Nothing marks episodes, so each row is one decision. Table.episode would name their column."]
    elif IDS in roles and TIMES not in roles:
        episodes.notes.append("An episode's rows are taken in the table's order. Table.time would name a column.")
    elif order is not None:
        episodes.notes.append(
            f"The rows were not in order, and have been sorted by {listed(roles.get(IDS, []) + roles[TIMES])}."
        )
    if is_sequential and table.ends and not named.keys.keys() & {TERMINALS, DONES}:
        episodes.notes.append(f"An episode's last row is read as Table.ends says: {table.ends!r}.")
    return episodes


def _leave_out_identifiers(cells: "Cells", roles: Roles) -> None:
    """A column that only names each row teaches nothing. One that names groups of rows may mark episodes."""
    for name in [*roles.get(OBSERVATIONS, [])]:
        is_identifier = bool(_IDENTIFIER.fullmatch(plain(name)))
        is_free_text = cells.holds_categories(name) and len(cells.frame) >= _LEAST_ROWS_OF_FREE_TEXT
        if (is_identifier or is_free_text) and cells.frame[name].is_unique and NEXT not in roles:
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
        has_codes = cells.holds_codes(name)
        if not categories and values[OBSERVATIONS].dtype.kind == "i" and (has_codes or is_the_state):
            codes = tuple(np.unique(np.concatenate([*values.values()])).tolist())
            if has_codes:
                _check_count(name, codes)
            categories = codes if len(codes) <= MOST_CATEGORIES else None
        columns.append(Column(name, categories))
        for role in vectors:
            vectors[role][:, index] = values[role]
    named.arrays |= vectors
    return tuple(columns)


def _categories(cells: "Cells", name: str) -> tuple[np.ndarray, tuple[str, ...]]:
    """As `Cells.categories`, for text from which a network can learn."""
    if cells.is_date(name):
        leave_out = f"Dataset.ignored_keys = [{name!r}] leaves it out."
        raise InputError(f"Its column {name!r} holds dates. If they order its rows, bind Table.time. {leave_out}")
    indices, texts = cells.categories(name)
    _check_count(name, texts)
    spellings: dict[str, str] = {}
    for index, text in enumerate(texts):
        first = spellings.setdefault(text.lower().rstrip("."), text)
        if first != text:
            cells.refuse(name, indices == index, f"It also holds {first!r}. Spell both alike.")
    return indices, texts


def _check_count(name: str, categories: tuple) -> None:
    if len(categories) > MOST_CATEGORIES:
        raise InputError(
            f"Its column {name!r} has {len(categories):,} distinct values, and at most {MOST_CATEGORIES:,} can be "
            f"categories. If it tells episodes apart, bind Table.episode. "
            f"Dataset.ignored_keys = [{name!r}] leaves it out."
        )


def _read_actions(cells: "Cells", names: list[str], named: NamedArrays) -> tuple[str, ...] | None:
    """Adds the actions to the arrays. If they are texts, it adds their indices and returns those texts."""
    if len(names) == 1 and cells.holds_categories(names[0]):
        cells.check_is_logged(names[0])
        named.arrays[ACTIONS], texts = _categories(cells, names[0])
        return texts
    if any(map(cells.holds_categories, names)):
        raise InputError(f"Actions that are text must be in one column. Join {listed(names)} into one.")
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
    if not table.ends and NEXT in arrays and not arrays.keys() & {IDS, TIMES, *_END_FLAGS}:
        raise InputError(
            "It has next observations, and nothing that says which rows are terminations. Bind Table.terminal, or "
            "Table.ends = 'timeout' if none is."
        )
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
