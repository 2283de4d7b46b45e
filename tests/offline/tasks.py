"""Small tasks, data for them, and runs that cost little."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

import munchausen
from munchausen.schedules import Clock

SMALL = {
    "OfflineRunner.num_iterations": 2,
    "OfflineRunner.training_steps": 4,
    "OfflineRunner.batch_size": 4,
    "OfflineRunner.evaluation_episodes": 2,
}
MLP = {"Mlp.hidden_sizes": (8,)}
TRANSFORMER = {"Transformer.num_layers": 1, "Transformer.width": 8}
DT = TRANSFORMER | {"DecisionTransformer.context": 3}


class Reach(gymnasium.Env):
    """A point that pays for its distance from (10, 10). Neither observations nor actions are centred on 0."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))
    action_space = spaces.Box(0, 4, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.place = self.np_random.choice([-1.0, 1.0], 2) * self.np_random.uniform(0.7, 1, 2)
        return np.float32(10 + self.place), {}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.place = (self.place + 0.1 * (action - 2)).clip(-2, 2)
        return np.float32(10 + self.place), -float(np.linalg.norm(self.place)), False, False, {}


REACH = "Reach-v0"
if REACH not in gymnasium.registry:
    gymnasium.register(REACH, Reach, max_episode_steps=20)


def head_home(observation):
    return np.clip(2 + 10 * (10 - observation), 0, 4)


def balance(observation):
    return int(observation @ [0.05, 0.2, 2, 0.6] > 0)


def episodes(lengths, *, terminated=(), actions=None, shape=(3,), seed=0):
    """Random episodes in Minari's layout. `actions` is a number of discrete ones; by default they are continuous."""
    rng, made = np.random.default_rng(seed), []
    for index, length in enumerate(lengths):
        is_last, size = np.arange(length) == length - 1, (length + 1, *shape)
        made.append(
            {
                "observations": rng.integers(1, 256, size, np.uint8) if shape[1:] else rng.random(size, np.float32),
                "actions": rng.integers(actions, size=length)
                if actions
                else 2 * rng.random((length, 2), np.float32) - 1,
                "rewards": rng.integers(-3, 4, length).astype(np.float32),
                "terminations": is_last & (index in terminated),
                "truncations": is_last & (index not in terminated),
            }
        )
    return made


def with_d4rl_names(episode):
    return {
        "observations": episode["observations"][:-1],
        "next_observations": episode["observations"][1:],
        "actions": episode["actions"],
        "rewards": episode["rewards"],
        "terminals": episode["terminations"],
        "timeouts": episode["truncations"],
    }


def flat(made, *, without=()):
    named = [*map(with_d4rl_names, made)]
    return {key: np.concatenate([each[key] for each in named]) for key in named[0] if key not in without}


def train(agent, data, directory, *layers, **options):
    return munchausen.train_offline(agent, data, base_dir=directory, gin_bindings=[SMALL, *layers], **options)


def loop(agent, data, *layers):
    from munchausen.config.isolation import isolated
    from munchausen.config.offline import resolve_offline
    from munchausen.offline import OfflineLoop

    with isolated():
        built = resolve_offline(agent, data, None, bindings=[SMALL, *layers])
        return OfflineLoop(built.experiment, built.episodes)


def steps(loop, rows):
    """The sequences that the loop's learner would get for these rows."""
    rows = jnp.asarray(np.asarray(rows))
    return loop.replay.steps(rows, jnp.ones(len(rows)), loop.learner.window, Clock(), jax.random.key(0))


def said(loop):
    """The lines that a run of this loop starts with."""
    return "\n".join(loop.assumptions(loop.init(0)))
