"""Each run's score, taken at a step that makes the agents on its environment comparable."""

from collections.abc import Collection

import numpy as np
import pandas as pd

# Iterations of different runs end at slightly different steps.
_TOLERANCE = 0.05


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


class Curves:
    """The returns of each run, by agent and environment, without the iterations in which no episode ended."""

    def __init__(self, frame: pd.DataFrame, column: str) -> None:
        # Offline agents see the same data whatever their number of updates, so one that has finished keeps its score.
        self._finished = set(frame.loc[frame["offline"] & frame["finished"], "run"])
        frame = frame.loc[frame[column].notna(), ["agent", "env", "run", "steps", column]]
        steps, returns = frame["steps"].to_numpy(float), frame[column].to_numpy(float)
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

    def scores(self, steps: dict[str, int], last: int) -> pd.DataFrame:
        """A row for each run, with its score at its environment's step."""
        rows = []
        for (agent, env, run), curve in self.runs.items():
            step = min(steps[env], curve[0][-1]) if run in self._finished else steps[env]
            rows.append((agent, env, run, steps[env], score_at(*curve, step, last)))
        return pd.DataFrame(rows, columns=["agent", "env", "run", "steps", "score"])

    def aligned(self) -> pd.DataFrame:
        """Each run's returns at the steps of the longest run of its agent and environment."""
        grids: dict[tuple[str, str], np.ndarray] = {}
        for key, (steps, _) in sorted(self.runs.items(), key=lambda item: item[1][0][-1]):
            grids[key[:2]] = np.unique(steps)
        keys, columns = [], []
        for key, (steps, returns) in self.runs.items():
            grid, slack = grids[key[:2]], steps[-1] / len(steps) / 4
            grid = grid[(grid > steps[0] - slack) & (grid < steps[-1] + slack)]
            keys.append(key[:2])
            columns.append((grid, np.interp(grid, steps, returns)))
        aligned = pd.DataFrame(keys, columns=["agent", "env"])
        aligned = aligned.take(np.repeat(aligned.index, [len(grid) for grid, _ in columns]))
        grid, values = np.concatenate(columns, axis=1)
        return aligned.assign(steps=grid.astype(int), value=values)
