"""Each run's score, taken at a step that makes the agents on its environment comparable."""

import numpy as np
import pandas as pd

# Iterations of different runs end at slightly different steps.
_TOLERANCE = 0.05


def score_at(steps: np.ndarray, returns: np.ndarray, step: float, last: int = 1) -> float:
    """The mean return of the `last` iterations up to the one nearest to `step`; NaN if the run is not there."""
    reach = np.searchsorted(steps, step * (1 + _TOLERANCE), "right")
    if not reach or steps[-1] < step - min(_TOLERANCE * step, steps[-1] / len(steps) / 2):
        return np.nan
    nearest = reach - 1 - np.abs(steps[:reach] - step)[::-1].argmin()
    known = returns[: nearest + 1][~np.isnan(returns[: nearest + 1])]
    return known[-last:].mean() if len(known) else np.nan


class Curves:
    """The returns of each run, by agent and environment."""

    def __init__(self, frame: pd.DataFrame, column: str) -> None:
        steps, returns = frame["steps"].to_numpy(float), frame[column].to_numpy(float)
        self.runs: dict[tuple[str, str, str], tuple[np.ndarray, np.ndarray]] = {
            key: (steps[rows], returns[rows])
            for key, rows in sorted(frame.groupby(["agent", "env", "run"]).indices.items())
        }

    def common_steps(self) -> dict[str, int]:
        """For each environment, the last step that each of its agents has reached in some run."""
        ends = pd.Series({key: steps[-1] for key, (steps, _) in self.runs.items()})
        return ends.groupby(level=[1, 0]).max().groupby(level=0).min().astype(int).to_dict()

    def scores(self, steps: dict[str, int], last: int) -> pd.DataFrame:
        """A row for each run, with its score at its environment's step."""
        rows = [(*key, steps[key[1]], score_at(*curve, steps[key[1]], last)) for key, curve in self.runs.items()]
        return pd.DataFrame(rows, columns=["agent", "env", "run", "steps", "score"])

    def aligned(self) -> pd.DataFrame:
        """Each run's returns at the steps of the longest run of its agent and environment."""
        grids: dict[tuple[str, str], np.ndarray] = {}
        for key, (steps, _) in sorted(self.runs.items(), key=lambda item: item[1][0][-1]):
            grids[key[:2]] = np.unique(steps)
        keys, columns = [], []
        for key, (steps, returns) in self.runs.items():
            grid, known = grids[key[:2]], ~np.isnan(returns)
            slack = steps[-1] / len(steps) / 2
            grid = grid[(grid > steps[known][0] - slack) & (grid < steps[known][-1] + slack)]
            keys.append(key[:2])
            columns.append((grid, np.interp(grid, steps[known], returns[known])))
        aligned = pd.DataFrame(keys, columns=["agent", "env"])
        aligned = aligned.take(np.repeat(aligned.index, [len(grid) for grid, _ in columns]))
        grid, values = np.concatenate(columns, axis=1)
        return aligned.assign(steps=grid.astype(int), value=values)
