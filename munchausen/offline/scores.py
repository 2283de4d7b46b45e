"""Evaluation returns as an offline run reports them: raw and normalised, the last and the best."""

import dataclasses
from collections.abc import Iterator

from munchausen.datasets.prepared import Split
from munchausen.envs import Environment
from munchausen.envs.spaces import WithoutText
from munchausen.errors import listed
from munchausen.runs.evaluation import Evaluation, References, normalised
from munchausen.storage.metrics import Row

_MOST_KEYS = 50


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
        """A run's first lines: what the data holds, how it was read, and where the run is evaluated."""
        episodes = split.episodes
        held_out = int((~split.is_training).sum())
        returns = episodes.returns()[episodes.whole()]
        kind = "clipped return" if episodes.origin.has_clipped_rewards else "return"
        yield (
            f"Data: {episodes.lengths.sum():,} steps in {len(episodes):,} episode(s), of which "
            f"{episodes.terminated.sum():,} terminate and {held_out:,} are held out. "
            f"The {kind} of a whole one is {returns.mean():,.2f} on average and {returns.max():,.2f} at best."
        )
        yield " ".join(episodes.notes)
        yield " ".join(split.notes)
        if episodes.left_out:
            yield f"Left out of the data: {listed(episodes.left_out, _MOST_KEYS)}."
        yield from episodes.origin.notes
        if environment:
            yield from _differences(environment, episodes.origin.environment)
        if not environment:
            yield "There is no environment, so the run is not evaluated. --env names one."
            if not held_out:
                yield "With no episode held out, it reports only its training loss."
        elif self.references:
            source, (low, high) = self.references
            yield f"Evaluating in {environment.name}. Normalised, {low:,.1f} is 0 and {high:,.1f} is 100 ({source})."
        else:
            yield f"Evaluating in {environment.name}. Dataset.reference_scores would add normalised scores."

    def _both(self, raw_name: str, normalised_name: str, value: float) -> Row:
        return {raw_name: value} | ({normalised_name: normalised(value, self.references)} if self.references else {})


def _differences(environment: Environment, recorded: Environment | None) -> Iterator[str]:
    """How the environment of evaluation differs from the one that the data was recorded in."""
    if WithoutText in environment.wrappers:
        yield f"The text in the observations of {environment.name} is left out."
    if recorded is None or not isinstance(environment.id, str):
        return
    if environment.id.rpartition(":")[2] != recorded.id:
        yield f"The data is from {recorded.name}, not from {environment.name}."
        return
    for name, then in vars(recorded.atari).items():
        now = getattr(environment.atari, name)
        if now != then:
            yield f"Atari.{name} is {now}, and was {then} when the data was recorded."
    # Only the names are given, as an argument may be a secret.
    names = sorted(environment.kwargs.keys() | recorded.kwargs.keys())
    changed = [name for name in names if repr(environment.kwargs.get(name)) != repr(recorded.kwargs.get(name))]
    if changed:
        yield f"Environment.kwargs differ in {listed(changed)} from when the data was recorded."
