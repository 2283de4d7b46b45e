"""Evaluation returns as an offline run reports them: raw and normalised, the last and the best."""

import dataclasses
from collections.abc import Iterator

from munchausen.envs import Environment
from munchausen.offline.data.table import Split
from munchausen.runs.evaluation import Evaluation, References, normalised
from munchausen.runs.storage.metrics import Row


@dataclasses.dataclass
class Scores:
    references: References | None
    best: float | None = None

    def add(self, results: dict[str, Evaluation]) -> Row:
        """An iteration's metrics. The first result is the run's own; none is picked for being the highest."""
        if not results:
            return {}
        first = next(iter(results.values()))
        self.best = first.mean_return if self.best is None else max(self.best, first.mean_return)
        row: Row = {"eval_episodes": len(first.returns)}
        for suffix, result in ({"": first} | results).items():
            row |= self._both(f"eval_average_return{suffix}", f"eval_normalised_score{suffix}", result.mean_return)
        return row | self._both("eval_best_return", "eval_best_normalised_score", self.best)

    def describe(self, split: Split, environment: Environment | None) -> Iterator[str]:
        episodes, held_out = split.episodes, int((~split.is_training).sum())
        returns, kind = (
            episodes.returns()[episodes.whole()],
            "clipped return" if episodes.origin.has_clipped_rewards else "return",
        )
        yield (
            f"Data: {episodes.lengths.sum():,} steps in {len(episodes):,} episode(s), of which "
            f"{episodes.terminated.sum():,} terminate and {held_out:,} are held out. "
            f"The {kind} of a whole one is {returns.mean():,.2f} on average and {returns.max():,.2f} at best."
        )
        if not environment:
            yield "There is no environment, so the run is not evaluated. --env names one."
            yield from ["With no episode held out, it reports only its training loss."] * (not held_out)
        elif self.references:
            source, (low, high) = self.references
            yield f"Evaluating in {environment.name}. Normalised, {low:,.1f} is 0 and {high:,.1f} is 100 ({source})."
        else:
            yield f"Evaluating in {environment.name}. Dataset.reference_scores would add normalised scores."

    def _both(self, raw_name: str, normalised_name: str, value: float) -> Row:
        return {raw_name: value} | ({normalised_name: normalised(value, self.references)} if self.references else {})
