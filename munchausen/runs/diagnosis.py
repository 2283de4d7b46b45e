"""Tells why a run is not learning, or is slow, where that shows in its replay, its metrics or its timing."""

from collections.abc import Iterator, Sequence

import numpy as np

from munchausen.storage.metrics import Row

# Exploration bonuses and ordinary overestimation stay within this share of the largest possible return.
_VALUE_SLACK = 0.5
_SECONDS_BEFORE_JUDGING = 3.0
_SLOW_STEP_SECONDS = 2e-4  # A worker's messages cost about half of this.


def learning_faults(
    row: Row, rewards: np.ndarray, gamma: float | None, time_limit: int | None, *, length: int, episodes_end: bool
) -> Iterator[tuple[str, str]]:
    """The kind and the explanation of each fault that shows after an iteration.

    Args:
        row: The iteration's metrics.
        rewards: All that the replay holds.
        gamma: The agent's largest discount, if it has one.
        time_limit: The environment's, if any.
        length: The steps of the whole run.
        episodes_end: Whether an episode has ended, or the time limit will end one before the run does.
    """
    if not rewards.any():
        yield "reward", (
            "Every reward in the replay is 0, so there is nothing to learn from. Check the environment's rewards. If "
            "they are hard to reach, shape them, or explore more: with a value-based agent, by "
            "Agent.epsilon_decay_period and Agent.random_action_length."
        )  # fmt: skip
    if not episodes_end:
        yield "episode", (
            f"No episode has ended in {row['steps']:,} steps, so there is no training return, and no fresh start. "
            "Runner.max_steps_per_episode ends them sooner."
        )  # fmt: skip
    value = row.get("mean_q")
    if value is None or gamma is None or not rewards.any() or (gamma == 1 and not time_limit):
        return
    if row["steps"] <= length / 2:  # Values often overshoot early on, and then settle.
        return
    horizon = 1 / (1 - gamma) if gamma < 1 else time_limit
    low, high = (horizon * float(end) for end in (rewards.min(initial=0), rewards.max(initial=0)))  # type: ignore[operator]
    slack = _VALUE_SLACK * max(-low, high)
    if not low - slack <= value <= high + slack:
        yield "value", (
            f"The mean Q-value is {value:,.4g}, but the rewards seen can add up to only {low:,.4g} to {high:,.4g}. "
            "The values are diverging, or are not of the rewards' size. Try a lower learning rate, a slower target "
            "network, or scaled rewards. For a value-based agent, those are create_optimizer.learning_rate, "
            "Agent.target_update_period and Agent.normalize_rewards."
        )  # fmt: skip


def lapse(rows: Sequence[Row], *, has_best_weights: bool = True) -> str | None:
    """Says so if the last evaluation falls short of the best by a tenth, and by half of its gain over the worst."""
    scored = [row for row in rows if row.get("eval_average_return") is not None]
    scores = [row["eval_average_return"] for row in scored]
    if len(scores) < 3 or max(scores) - scores[-1] <= max(abs(max(scores)) / 10, (max(scores) - min(scores)) / 2):
        return None
    best = max(reversed(scored), key=lambda row: row["eval_average_return"])
    note = (
        f"The last evaluation, {scores[-1]:,.2f}, is far below the best, {max(scores):,.2f} at step {best['steps']:,}."
    )
    advice = " Those weights are kept: `munchausen evaluate RUN --best` scores them afresh."
    return note + advice if has_best_weights else note


class EnvironmentTimer:
    """Finds out whether most of a run's time goes into an environment that workers would speed up."""

    def __init__(self, count: int) -> None:
        self._count = count
        self._steps = 0
        self._stepping_seconds = self._seconds = 0.0
        self._has_spoken = False

    def add_round(self, stepping_seconds: float, seconds: float) -> str | None:
        """Returns advice, at most once."""
        self._steps += self._count
        self._stepping_seconds += stepping_seconds
        self._seconds += seconds
        if self._has_spoken or self._stepping_seconds < max(_SECONDS_BEFORE_JUDGING, self._seconds / 2):
            return None
        each = self._stepping_seconds / self._steps
        if each < _SLOW_STEP_SECONDS:
            return None
        self._has_spoken = True
        return (
            f"The environment takes {each * 1e3:,.1f} ms a step, which is {self._stepping_seconds / self._seconds:.0%} "
            f"of this run's time. Runner.num_workers = {self._count} would step its copies side by side, with the same "
            "results. You can stop the run, and continue it with that binding."
        )
