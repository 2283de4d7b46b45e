"""Runs the estimators that a log allows, and gathers their results and their caveats."""

import dataclasses
from collections.abc import Sequence
from typing import Literal

import numpy as np
import scipy  # Its parts load on first use, so other commands do not wait for them.

from munchausen.datasets.episodes import Episodes
from munchausen.datasets.prepared import PreparedDataset
from munchausen.errors import InputError
from munchausen.estimation.fitted_q import FittedQ, time_limit_of
from munchausen.estimation.sampling import Sum, Weighted
from munchausen.estimation.support import shares_outside

_LEAST_EPISODES = 30  # For an interval to be taken at its word.
# These count effective episodes.
_LEAST_TO_SAMPLE = 5
_LEAST_TO_PREFER_SAMPLING = 100
_MOST_OUTSIDE = 0.1
_METHODS = {"fqe": "Fitted Q evaluation", "dr": "Doubly robust", "wis": "Weighted importance sampling"}


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A discounted return, with its 95% interval."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        form = "{:,.0f}" if abs(self.value) >= 1_000 else "{:.4g}"
        return "{} ({} to {})".format(*map(form.format, (self.value, self.low, self.high)))

    @staticmethod
    def around(value: float, error: float, samples: int) -> "Estimate":
        radius = scipy.stats.t.ppf(0.975, samples - 1) * error
        return Estimate(float(value), float(value - radius), float(value + radius))

    @staticmethod
    def of(total: Sum) -> "Estimate":
        count = len(total.influences)
        return Estimate.around(total.value, np.sqrt(np.square(total.influences).sum() * count / (count - 1)), count)


@dataclasses.dataclass(frozen=True)
class PolicyEstimate(Estimate):
    """A policy's return by the preferred method, and by each that the log allows."""

    name: str
    fqe: Estimate  # Fitted Q evaluation.
    wis: Estimate | None  # Weighted importance sampling.
    dr: Estimate | None  # Doubly robust.
    effective_episodes: float | None  # How many of the log's episodes the weights of those two amount to.
    outside_support: float  # The share of the logged states in which the policy's action is outside the data.


@dataclasses.dataclass(frozen=True)
class Estimates:
    """The logging policy's return, and each policy's by one `method`, so that they compare."""

    behaviour: Estimate
    policies: list[PolicyEstimate]
    method: Literal["fqe", "dr"]
    gamma: float
    notes: list[str]

    def __str__(self) -> str:
        """A table, with the preferred method first."""
        methods = [name for name in _METHODS if any(getattr(policy, name) for policy in self.policies)]
        methods.sort(key=lambda name: name != self.method)
        rows = [["Policy", *(_METHODS[name] for name in methods)]]
        rows += [[each.name, *(str(getattr(each, name) or "–") for name in methods)] for each in self.policies]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["   ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        title = f"Returns discounted by {self.gamma:g}, with 95% intervals. The logging policy earned {self.behaviour}."
        return "\n".join([title, *lines])


def check_log(episodes: Episodes) -> None:
    episodes.require_rewards("An estimate")
    episodes.require_sequences("An estimate")
    if len(episodes) < 2:
        raise InputError("An estimate needs at least two episodes, and the data has one.")
    if episodes.propensities is not None:
        rows = episodes.step_rows()
        wrong = rows[~(episodes.propensities[rows] > 0)]
        if len(wrong):
            found = episodes.propensities[wrong[0]]
            raise InputError(
                f"A logged action's propensity must be above 0, and is {found:g} at {episodes.place(wrong[0])}."
            )


def estimate_returns(
    data: PreparedDataset, names: Sequence[str], chosen: np.ndarray, *, gamma: float, stack_size: int, seed: int
) -> Estimates:
    """Estimates the returns of policies, from a log that has passed `check_log`.

    Args:
        data: The log.
        names: Of the policies.
        chosen, gamma, stack_size, seed: As for `FittedQ`.
    """
    episodes = data.episodes
    weighted = _weighted_logs(data, chosen, gamma)
    critics = FittedQ(data, chosen, gamma, stack_size, seed)
    outside = shares_outside(data, chosen, stack_size, seed)
    fitted = [Estimate.around(each.mean(), each.std(ddof=1), len(each)) for each in critics.returns().T]
    values = critics.unseen_values() if weighted else None
    prefers_sampling = bool(weighted) and min(each.effective_episodes for each in weighted) >= _LEAST_TO_PREFER_SAMPLING

    policies = []
    for index, (name, fqe) in enumerate(zip(names, fitted, strict=True)):
        wis = dr = None
        effective = weighted[index].effective_episodes if weighted else None
        if values is not None and (effective or 0) >= _LEAST_TO_SAMPLE:
            wis = Estimate.of(weighted[index].by_episode())
            dr = Estimate.of(weighted[index].doubly_robust(*values[..., index]))
        best = dataclasses.astuple(dr if dr and prefers_sampling else fqe)
        policies.append(PolicyEstimate(*best, name, fqe, wis, dr, effective, float(outside[index])))  # type: ignore[call-arg]
    behaviour = Estimate.of(Weighted(episodes, gamma).by_step())
    return Estimates(behaviour, policies, "dr" if prefers_sampling else "fqe", gamma, _caveats(data, policies))


def _weighted_logs(data: PreparedDataset, chosen: np.ndarray, gamma: float) -> list[Weighted]:
    """One for each policy, if the log has propensities. No logged continuous action is ever just the policy's."""
    episodes = data.episodes
    if episodes.propensities is None or data.spec.continuous:
        return []
    rows = episodes.step_rows()
    propensities = episodes.propensities[rows]
    if propensities.max() > 1 + 1e-6:
        place = episodes.place(rows[propensities.argmax()])
        raise InputError(f"A propensity is a probability, so at most 1, and is {propensities.max():g} at {place}.")
    return [Weighted(episodes, gamma, (actions == data.actions[rows]) / propensities) for actions in chosen[rows].T]


def _caveats(data: PreparedDataset, policies: list[PolicyEstimate]) -> list[str]:
    episodes = data.episodes
    notes = []
    if (time_limit_of(episodes) or 0) > 1:
        notes.append(
            f"Returns are over at most {time_limit_of(episodes):,} steps, at which the log's longest episodes end."
        )
    if len(episodes) < _LEAST_EPISODES:
        notes.append(f"The log has only {len(episodes)} episodes, so the intervals are rough.")
    if episodes.propensities is not None and data.spec.continuous:
        notes.append("The propensities are not used: importance sampling needs discrete actions.")
    for policy in policies:
        if policy.outside_support > _MOST_OUTSIDE:
            notes.append(
                f"{policy.name} leaves the data's support: in {policy.outside_support:.0%} of the logged states it "
                "takes an action that the log hardly has there. Its estimate may be wrong by more than its interval."
            )
        if policy.effective_episodes is not None and not policy.wis:
            notes.append(f"Too few logged episodes follow {policy.name} to their end for importance sampling.")
    return notes
