"""Learning sees a wrapper's rewards, and scores are the environment's own."""

import gymnasium
import numpy as np
import pytest
from gymnasium import wrappers

from munchausen.envs import EnvBatch, Environment
from tests import probes


class PaysThree(probes.Probe):
    def respond(self, action):
        return 3.0, self.time == 4


class PaysVectors(probes.Probe):
    def respond(self, action):
        return np.array([3.0, 1.0]), self.time == 4


class KeepsScore(PaysThree):
    def step(self, action):
        return *super().step(action)[:4], {"episode": {"r": np.array([77.0])}} if self.time == 4 else {}


class Shaping(gymnasium.Wrapper):
    def step(self, action):
        observation, reward, *rest = self.env.step(action)
        return observation, reward + self.env.time, *rest  # It reads an attribute of the layer below.


class Skip(gymnasium.Wrapper):
    def step(self, action):
        first = self.env.step(action)[1]
        observation, second, *rest = self.env.step(action)
        return observation, first + second, *rest


class Opponent(gymnasium.Wrapper):
    def step(self, action):
        mine = self.env.step(action)[1]
        observation, theirs, *rest = self.env.step(action)
        return observation, mine - 2 * theirs, *rest


def clip(env):
    return wrappers.ClipReward(env, max_reward=1)


@pytest.mark.parametrize(
    ("base", "layers", "learnt_from", "score"),
    [
        (PaysThree, [clip], 4, 12),
        (PaysThree, [Shaping], 22, 12),
        (PaysThree, [clip, Skip], 4, 12),
        (PaysThree, [Skip, clip], 2, 12),
        (PaysThree, [Opponent], -6, -6),
        (PaysThree, [Opponent, lambda env: wrappers.TransformReward(env, abs)], 6, -6),
        (PaysThree, [Shaping, wrappers.RecordEpisodeStatistics, clip], 4, 22),
        (PaysVectors, [lambda env: wrappers.TransformReward(env, sum), clip], 4, 16),
        (KeepsScore, [], 12, 77),
        (KeepsScore, [clip], 4, 77),
    ],
)
def test_wrappers_change_what_is_learnt_from_and_not_the_score(base, layers, learnt_from, score):
    def wrapped():
        env = base()
        for layer in layers:
            env = layer(env)
        return env

    for environment in (Environment(base, wrappers=layers), Environment(wrapped)):
        envs = EnvBatch(environment, 2)
        envs.reset(np.random.default_rng(0))
        for _ in range(2):
            steps = [envs.step(np.int32([0, 1]))]
            while not steps[-1].finished[1]:
                steps.append(envs.step(np.int32([0, 1])))
            assert (sum(step.reward[1] for step in steps), steps[-1].returns[1]) == (learnt_from, score)
