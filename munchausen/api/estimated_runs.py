"""Gives a report's offline runs that had no environment an estimated return, in place of an evaluation's."""

import dataclasses
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from munchausen.analysis.history import STANDARD
from munchausen.analysis.loading import ESTIMATE_COLUMNS, NOT_EVALUATED, REFERENCE_COLUMNS
from munchausen.api.estimating import DEFAULT_GAMMA, estimate_from, open_policy
from munchausen.datasets import Dataset, Episodes, Table
from munchausen.errors import InputError, MunchausenError
from munchausen.estimation import Estimates
from munchausen.runs import xla
from munchausen.storage.configuration import DATA
from munchausen.storage.directory import read_manifest


def with_estimates(frame: pd.DataFrame) -> pd.DataFrame:
    """The frame of `load_runs`, in which each such run's last row has an `eval_average_return`."""
    notes = [*frame.attrs["notes"]]
    unevaluated = frame[frame["offline"] & frame["env"].str.contains(NOT_EVALUATED, regex=False)]
    if len(unevaluated):
        frame = frame.reindex(columns=[*dict.fromkeys([*frame, "eval_average_return", *ESTIMATE_COLUMNS])])
    for env, rows in unevaluated.groupby("env"):
        last_rows = {run: own.index[-1] for run, own in rows.groupby("run")}
        result = _estimates([*last_rows], notes)
        if not result:
            continue
        name = env.replace(NOT_EVALUATED, " (estimated)")
        frame.loc[rows.index, ["env", "protocol"]] = name, STANDARD
        frame.loc[rows.index, frame.columns.intersection(REFERENCE_COLUMNS)] = np.nan  # Those are not discounted.
        for each in result.policies:
            numbers = each.value, each.low, each.high, *dataclasses.astuple(result.behaviour)
            frame.loc[last_rows[each.name], ["eval_average_return", *ESTIMATE_COLUMNS]] = numbers
        notes.append(
            f"On {name}, no policy has played. Each score is an estimate ({result.method}) of the return discounted "
            f"by {result.gamma:g}. It is from the episodes that the run learnt on, which may flatter it."
        )
        notes += result.notes
    frame.attrs["notes"] = notes
    return frame


def _estimates(runs: list[str], notes: list[str]) -> Estimates | None:
    """For those of these runs on one data set that can be estimated. The notes get what keeps any from it."""
    policies = {}
    for run in runs:
        try:
            policies[run] = open_policy(run)
        except MunchausenError as error:
            notes.append(f"{run} has no estimated return. {error.message}")
    if not policies:
        return None
    first = next(iter(policies))
    try:
        with xla.cached_compilation():
            return estimate_from(*_data_of(first), [*policies], [*policies.values()], gamma=DEFAULT_GAMMA, seed=0)
    except MunchausenError as error:
        notes.append(f"The runs on the data of {first} have no estimated return. {error.message}")
        return None


def _data_of(run: str) -> tuple[Dataset, Episodes]:
    """Reads the data as the run did."""
    manifest = read_manifest(Path(run))
    assert manifest
    settings = manifest.settings

    def arguments(part: Any) -> dict[str, Any]:
        names = {field.name: f"{part.__name__}.{field.name}" for field in dataclasses.fields(part)}
        return {parameter: settings[name] for parameter, name in names.items() if name in settings}

    if "Dataset.source" not in settings:
        raise InputError("That data was given from Python. `munchausen.estimate` takes it again.")
    dataset = Dataset(**arguments(Dataset), table=Table(**arguments(Table)))
    episodes = dataset.open(settings.get("OfflineRunner.max_steps_per_episode"))
    if episodes.digest() != settings[DATA]:
        raise InputError(f"{dataset.source} has changed since.")
    return dataset, episodes
