"""Scores episodes by an environment's raw rewards, even under wrappers that reshape them for learning."""

import math
from collections.abc import Sequence
from typing import Any

import gymnasium
import numpy as np
from gymnasium import wrappers

# Gymnasium's and Stable-Baselines3's wrappers that write `info["episode"]`. They mark where a user wants the score.
_MONITORS = ("RecordEpisodeStatistics", "Monitor")
_KEEP_REWARDS = (
    *(wrappers.TimeLimit, wrappers.OrderEnforcing, wrappers.PassiveEnvChecker),
    *(gymnasium.ObservationWrapper, gymnasium.ActionWrapper),
)


def is_monitor(layer: gymnasium.Env) -> bool:
    return type(layer).__name__ in _MONITORS


def scored_layers(layers: Sequence[gymnasium.Env]) -> Sequence[gymnasium.Env]:
    """The layers from the outermost down to the one whose rewards are the score: a monitor, or the environment."""
    monitors = [index for index, layer in enumerate(layers) if is_monitor(layer)]
    return layers[: monitors[0] + 1] if monitors else layers


def may_change_rewards(wrapper: gymnasium.Env) -> bool:
    return type(wrapper).step is not gymnasium.Wrapper.step and not isinstance(wrapper, _KEEP_REWARDS)


class RewardMeter:
    """Replaces one layer's `step` method, and records the reward and the score of each call.

    It is not a Gymnasium wrapper, because inserting one would hide the layer's attributes from the wrapper above.
    """

    def __init__(self, layers: Sequence[gymnasium.Env]) -> None:
        """Attaches to the first of `layers`, and attaches further meters to the rest."""
        self._inner = RewardMeter(layers[1:]) if len(layers) > 1 else None
        self._step = layers[0].step
        self._calls: list[tuple[float, float]] = []
        layers[0].step = self  # type: ignore[method-assign]

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if self._inner:
            self._inner.take()  # A wrapper may have stepped during a reset.
        result: Any = self._step(*arguments, **keywords)
        # A wrapper may turn a vector of rewards into one number, which is then the score.
        reward = float(np.asarray(result[1], np.float64).item()) if np.size(result[1]) == 1 else math.nan
        self._calls.append((reward, _score(reward, self._inner.take() if self._inner else [])))
        return result

    def take(self) -> list[tuple[float, float]]:
        """The reward and the score of each call since the last take."""
        calls = self._calls
        self._calls = []
        return calls


def _score(reward: float, inner_calls: list[tuple[float, float]]) -> float:
    """The score of a wrapper's step, given its reward and the (reward, score) of the inner steps that it took."""
    inner_reward = sum(each for each, _ in inner_calls)
    inner_score = sum(each for _, each in inner_calls)
    # A wrapper that takes several steps may add up their rewards, as a frame skip does, and then the inner scores
    # count. Or it may define a new task, as one that plays the opponent does, and then its own reward is the score.
    is_same_task = len(inner_calls) == 1 or (len(inner_calls) > 1 and math.isclose(reward, inner_reward, rel_tol=1e-5))
    return inner_score if is_same_task and not math.isnan(inner_score) else reward
