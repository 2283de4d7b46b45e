"""Turns runs' curves into scores: at a step that makes the agents comparable, at their best, and by target return."""

from collections.abc import Collection

import numpy as np
import pandas as pd

from munchausen.analysis.loading import IDENTITY

# A run has converged once it is within this many normalised points of its best (Reid et al. 2022).
CONVERGED_WITHIN = 2

# Iterations of different runs end at slightly different steps, so one within this share of a step counts as at it.
_TOLERANCE = 0.05
_AT_TARGET = "eval_average_return_at_"


def score_at(steps: np.ndarray, returns: np.ndarray, step: float, last: int = 1) -> float:
    """The mean of a run's `last` returns at `step`, interpolated between iterations; NaN if it has none there."""

    def mean_up_to(index: int) -> float:
        return returns[: index + 1][-last:].mean()

    nearest = len(steps) - 1 - int(np.abs(steps - step)[::-1].argmin())
    if abs(steps[nearest] - step) <= min(_TOLERANCE * step, steps[-1] / len(steps) / 4):
        return mean_up_to(nearest)
    if not steps[0] < step < steps[-1]:
        return np.nan
    after = int(np.searchsorted(steps, step))
    return np.interp(step, steps[after - 1 : after + 1], [mean_up_to(after - 1), mean_up_to(after)])


def best_score_by(steps: np.ndarray, returns: np.ndarray, step: float, last: int = 1) -> float:
    """The highest mean of `last` consecutive returns up to `step`; NaN if the run has no score there."""
    earlier = returns[steps <= step]
    sums = np.cumsum(np.concatenate([[0], earlier]))
    return np.max([score_at(steps, returns, step, last), *(sums[last:] - sums[:-last]) / last])


class Curves:
    """Each run's steps and values of `column`, by (agent, env, run). Iterations without a value are left out."""

    def __init__(self, frame: pd.DataFrame, column: str) -> None:
        # Offline agents see the same data whatever their number of updates, so one that has finished keeps its score.
        self._finished = set(frame.loc[frame["offline"] & frame["finished"], "run"])
        frame = frame.loc[frame[column].notna(), ["agent", "env", "run", "steps", column]]
        steps = frame["steps"].to_numpy(float)
        returns = frame[column].to_numpy(float)
        self.runs: dict[tuple[str, str, str], tuple[np.ndarray, np.ndarray]] = {
            key: (steps[rows], returns[rows])
            for key, rows in sorted(frame.groupby(["agent", "env", "run"]).indices.items())
        }

    def common_steps(self, agents: Collection[str]) -> dict[str, int]:
        """For each environment, the last step that each of `agents` has reached there in some run.

        Where none of them has a run, the other agents decide.
        """
        ends = pd.Series({key: steps[-1] for key, (steps, _) in self.runs.items()})
        ends = ends.mask([run in self._finished for *_, run in ends.index], ends.groupby(level=1).transform("max"))
        reached = ends.groupby(level=[1, 0]).max().astype(int)  # By environment and agent.
        theirs = reached[reached.index.get_level_values(1).isin(agents)]
        return reached.groupby(level=0).min().to_dict() | theirs.groupby(level=0).min().to_dict()

    def scores(self, steps: dict[str, int], last: int, best: bool = False) -> pd.DataFrame:
        """A row for each run, with its score at its environment's step, or its `best` up to that."""
        rows = []
        for (agent, env, run), curve in self.runs.items():
            step = min(steps[env], curve[0][-1]) if run in self._finished else steps[env]
            rows.append((agent, env, run, steps[env], (best_score_by if best else score_at)(*curve, step, last)))
        return pd.DataFrame(rows, columns=["agent", "env", "run", "steps", "score"])

    def aligned(self) -> pd.DataFrame:
        """Each run's returns at the steps of the longest run of its agent and environment."""
        grids: dict[tuple[str, str], np.ndarray] = {}
        for key, (steps, _) in sorted(self.runs.items(), key=lambda item: item[1][0][-1]):
            grids[key[:2]] = np.unique(steps)
        keys = []
        columns = []
        for key, (steps, returns) in self.runs.items():
            grid = grids[key[:2]]
            slack = steps[-1] / len(steps) / 4  # A quarter of an iteration.
            grid = grid[(grid > steps[0] - slack) & (grid < steps[-1] + slack)]
            keys.append(key[:2])
            columns.append((grid, np.interp(grid, steps, returns)))
        aligned = pd.DataFrame(keys, columns=["agent", "env"])
        aligned = aligned.take(np.repeat(aligned.index, [len(grid) for grid, _ in columns]))
        grid, values = np.concatenate(columns, axis=1)
        return aligned.assign(steps=grid.astype(int), value=values)


def convergence(frame: pd.DataFrame, scale: dict[str, tuple[float, float]]) -> pd.DataFrame:
    """For each offline run: its last (`value`) and best (`score`) normalised score, and when it neared the best.

    `scale` gives for each data set the return that counts as 0, and the distance from it that counts as 100.
    """
    columns = [*IDENTITY, "steps", "eval_average_return", "train_average_steps_per_second"]
    frame = frame[frame["env"].isin(scale)].reindex(columns=columns)
    low, span = (frame["env"].map({env: ends[end] for env, ends in scale.items()}).astype(float) for end in (0, 1))
    points = 100 * (frame["eval_average_return"] - low) / span
    runs = frame["run"]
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
