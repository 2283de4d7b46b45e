"""The tables that only offline runs have."""

import pandas as pd

from munchausen.analysis.loading import IDENTITY

CONVERGED_WITHIN = 2  # Normalised points of the best (Reid et al. 2022).

_AT_TARGET = "eval_average_return_at_"


def convergence(frame: pd.DataFrame, scale: dict[str, tuple[float, float]]) -> pd.DataFrame:
    """`scale` has the return that counts as 0 on a data set, and the distance from it that counts as 100."""
    columns = [*IDENTITY, "steps", "eval_average_return", "train_average_steps_per_second"]
    frame = frame[frame["env"].isin(scale)].reindex(columns=columns)
    low, span = (frame["env"].map({env: ends[end] for env, ends in scale.items()}).astype(float) for end in (0, 1))
    points, runs = 100 * (frame["eval_average_return"] - low) / span, frame["run"]
    seconds = frame["steps"].groupby(runs).diff().fillna(frame["steps"]) / frame["train_average_steps_per_second"]
    scores = {"value": points.groupby(runs).transform("last"), "score": points.groupby(runs).transform("max")}
    frame = frame.assign(seconds=seconds.groupby(runs).cumsum(), **scores)
    near = frame[points >= frame["score"] - CONVERGED_WITHIN].drop_duplicates("run")
    return near[["agent", "env", "run", "steps", "seconds", "value", "score"]].reset_index(drop=True)


def returns_by_target(frame: pd.DataFrame) -> pd.DataFrame:
    """A row for each run and target, with its `last_return`."""
    names = [name for name in frame if name.startswith(_AT_TARGET)]
    last = frame.drop_duplicates("run", keep="last").melt(["agent", "env"], names, "target", "last_return").dropna()
    targets = [float(name.removeprefix(_AT_TARGET)) for name in last["target"]]
    return last.assign(target=targets).astype({"last_return": float})
