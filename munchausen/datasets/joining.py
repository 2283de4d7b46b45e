"""Makes one data set of several. Each keeps its own episodes."""

import dataclasses
from collections.abc import Sequence

import jax
import numpy as np

from munchausen.columns import Column, recoded
from munchausen.datasets.episodes import ACTIONS, OBSERVATIONS, Episodes, Origin
from munchausen.errors import InputError, listed


def join(parts: Sequence[Episodes]) -> Episodes:
    """The parts' episodes, in that order."""
    _check_alike(parts)
    joined = Episodes(np.concatenate([part.lengths for part in parts]), _common_origin(parts))
    joined.terminated = np.concatenate([part.terminated for part in parts])
    joined.has_final = np.concatenate([part.has_final for part in parts])
    joined.follows_gap = np.concatenate([part.follows_gap for part in parts])
    joined.has_rewards = all(part.has_rewards for part in parts)
    joined.observation_columns = _common_columns(parts)
    joined.action_names = tuple(sorted({name for part in parts for name in part.action_names or ()})) or None
    has_fractions = any(part.columns[ACTIONS].dtype.kind == "f" for part in parts)
    start = 0
    for part in parts:
        rows = slice(start, start + part.size)
        start += part.size
        columns = jax.tree.map(lambda array: array[:-1], part.columns)
        if part.observation_columns and joined.observation_columns:
            columns[OBSERVATIONS] = recoded(
                columns[OBSERVATIONS], part.observed_rows(), part.observation_columns, joined.observation_columns
            )
        if part.action_names and joined.action_names:
            columns[ACTIONS] = np.searchsorted(joined.action_names, part.action_names)[columns[ACTIONS]]
            columns[ACTIONS][part.finals] = 0
        if has_fractions:
            columns[ACTIONS] = columns[ACTIONS].astype(np.float64)
        if columns[ACTIONS].shape[1:] == (1,):
            columns[ACTIONS] = columns[ACTIONS][:, 0]
        for column, values in columns.items():
            joined.write(column, rows, values)
        if part.masks is not None:
            joined.write_masks(part.mask_key, rows, part.masks[:-1])
        if all(each.propensities is not None for each in parts):
            joined.write_propensities(rows, part.propensities)
    for name in ("notes", "column_notes", "left_out"):
        setattr(joined, name, [*dict.fromkeys(line for part in parts for line in getattr(part, name))])
    return joined


def _check_alike(parts: Sequence[Episodes]) -> None:
    for what, has in {
        "action masks": [part.masks is not None for part in parts],
        "text as actions": [bool(part.action_names) for part in parts],
        "text among the observations": [any(each.is_text for each in part.observation_columns or ()) for part in parts],
        "clipped rewards": [part.origin.has_clipped_rewards for part in parts],
    }.items():
        if any(has) and not all(has):
            first, second = (parts[has.index(flag)].origin.name for flag in (True, False))
            raise InputError(f"Of its parts, {first} has {what}, and {second} has not.")


def _common_columns(parts: Sequence[Episodes]) -> tuple[Column, ...] | None:
    """The first table's columns, each with the categories of all the tables."""
    tables = [{each.name: each for each in part.observation_columns} for part in parts if part.observation_columns]
    if len(tables) < len(parts):
        return None
    kinds = [{(name, each.is_text) for name, each in table.items()} for table in tables]
    if differing := set.union(*kinds) - set.intersection(*kinds):
        raise InputError(f"Its tables differ in the column(s) {listed(sorted({name for name, _ in differing}))}.")
    columns = []
    for name in tables[0]:
        found = [table[name].categories or () for table in tables]
        columns.append(Column(name, tuple(sorted(set().union(*found))) if all(found) else None))
    return tuple(columns)


def _common_origin(parts: Sequence[Episodes]) -> Origin:
    """The first part's environment and spaces, if all the parts name the same."""
    origins = [part.origin for part in parts]
    name = "+".join(origin.name for origin in origins)
    notes = tuple(dict.fromkeys(note for origin in origins for note in origin.notes))
    if len({repr(dataclasses.replace(origin, name="", notes=())) for origin in origins}) == 1:
        return dataclasses.replace(origins[0], name=name, notes=notes)
    note = "The parts of the data do not all name the same environment, so none is taken from them."
    return Origin(name, has_clipped_rewards=origins[0].has_clipped_rewards, notes=(note,))
