"""The same training work, set up in each library: one network, batch size and update ratio.

Each is past its warm-up, with ε at its final value and one update per 4 steps, or for SAC at every step. None logs
or saves.
"""

import dataclasses
import os
import sys
import time
import timeit
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

WARM_UP = 256
_SHORT_RUN = 4_096


@dataclasses.dataclass(frozen=True)
class Subject:
    parameters: int
    advance: Callable[[], int]  # Trains a little, and returns the number of agent steps taken.
    wait: Callable[[], Any] = lambda: None

    def rate(self, seconds: float) -> float:
        """Agent steps a second, counting until the device has finished."""
        steps, start = 0, time.perf_counter()
        while time.perf_counter() - start < seconds:
            steps += self.advance()
        self.wait()
        return steps / (time.perf_counter() - start)


def _is_classic(env: str) -> bool:
    return "/" not in env


def munchausen(agent: str, env: str, *bindings: str) -> Subject:
    return training(_loop(agent, env, *bindings))


def group(agent: str, env: str, width: str) -> Subject:
    """That many seeds in one program, as a sweep groups them. Their steps are summed."""
    from munchausen.runs.loops.group import Group

    first = _loop(agent, env)
    runners = [dataclasses.replace(first.runner, seed=seed) for seed in range(int(width))]
    loops = [first.for_seed(dataclasses.replace(first.experiment, runner=runner)) for runner in runners]
    Group(loops, len(loops))
    threads = ThreadPoolExecutor(len(loops))
    members = [*threads.map(training, loops)]
    return Subject(members[0].parameters, lambda: sum(threads.map(lambda member: member.advance(), members)))


def with_cudnn(agent: str, env: str, *flags: str) -> Subject:
    """With XLA's own convolutions on a GPU, in place of products on patches."""
    from munchausen.networks import convolution

    convolution.MOST_PATCH_NUMBERS = 0
    return with_flags(agent, env, *flags)


def with_flags(agent: str, env: str, *flags: str) -> Subject:
    os.environ["XLA_FLAGS"] = " ".join(flags)  # Each subject has a process of its own, in which XLA has not started.
    return munchausen(agent, env)


def _loop(agent: str, env: str, *bindings: str) -> Any:
    from munchausen.config.isolation import isolated
    from munchausen.config.online import resolve_online
    from munchausen.runs import loop_for

    common = [f"Agent.min_replay_history = {WARM_UP}", "Agent.epsilon_decay_period = 1"]
    if agent == "rainbow":
        common += ["Agent.dueling_streams = 'shared'"]  # As Dopamine's are.
    if agent == "sac":
        common = [f"Sac.min_replay_history = {WARM_UP}"]
    elif _is_classic(env):  # Dopamine's network, in place of the smaller default.
        common += ["Mlp.hidden_sizes = (512, 512)", "Mlp.layer_norm = False"]
    with isolated():
        return loop_for(resolve_online(agent, env, bindings=[*common, *bindings]).experiment)


def training(loop: Any) -> Subject:
    """Either kind of loop, from its first update on."""
    import jax

    state = loop.init(loop.runner.seed)

    def advance() -> int:
        nonlocal state
        before = state.steps
        state = loop.advance(state, until=sys.maxsize)
        return state.steps - before

    def wait() -> None:
        nonlocal state
        state = loop.wait(state)

    while not state.updates:
        advance()
    wait()
    trained = {name: part for name, part in state.learner.params.items() if name != "log_temperature"}
    return Subject(sum(leaf.size for leaf in jax.tree.leaves(trained)), advance, wait)


def _gymnasium_env(name: str) -> Any:
    import gymnasium

    from munchausen.envs import Environment

    return gymnasium.make(Environment(name).registration(), disable_env_checker=True)


def dopamine(agent: str, env: str) -> Subject:
    from benchmarks.dopamine_import import allow_dopamine_import

    allow_dopamine_import()
    import jax
    from dopamine.discrete_domains import atari_lib

    if env.startswith("ALE/"):
        game = atari_lib.create_atari_environment(env[len("ALE/") : -len("-v5")])
        reset, step = game.reset, lambda action: game.step(action)[:3]
    else:
        game = _gymnasium_env(env)

        def reset() -> Any:
            return game.reset()[0]

        def step(action: int) -> tuple:
            observation, reward, terminated, truncated, _ = game.step(int(action))
            return observation, reward, terminated or truncated

    learner = _dopamine_agent(agent, env, game)

    def play() -> Iterator[None]:
        action = learner.begin_episode(reset())
        while True:
            observation, reward, done = step(action)
            reward = min(max(reward, -1), 1)
            if done:
                learner.end_episode(reward)
            action = learner.begin_episode(reset()) if done else learner.step(reward, observation)
            yield

    steps, untrained = play(), learner.online_params
    while learner.online_params is untrained:
        next(steps)
    size = sum(leaf.size for leaf in jax.tree.leaves(untrained))
    return Subject(
        size, lambda: len([next(steps) for _ in range(4)]), lambda: jax.block_until_ready(learner.online_params)
    )


def _dopamine_agent(agent: str, env: str, game: Any) -> Any:
    import flax.linen as nn
    import gin
    import numpy as np
    from dopamine.discrete_domains.atari_lib import DQNNetworkType
    from dopamine.jax.agents.dqn.dqn_agent import JaxDQNAgent
    from dopamine.jax.agents.full_rainbow.full_rainbow_agent import JaxFullRainbowAgent
    from dopamine.jax.agents.implicit_quantile.implicit_quantile_agent import JaxImplicitQuantileAgent
    from dopamine.jax.agents.quantile.quantile_agent import JaxQuantileAgent
    from dopamine.jax.agents.rainbow.rainbow_agent import JaxRainbowAgent
    from dopamine.jax.networks import ClassicControlDQNNetwork

    class MinAtarNetwork(nn.Module):
        num_actions: int

        @nn.compact
        def __call__(self, x: Any) -> Any:
            features = nn.relu(nn.Conv(16, (3, 3), padding="VALID")(x.squeeze(-1).astype(np.float32))).ravel()
            return DQNNetworkType(nn.Dense(self.num_actions)(nn.relu(nn.Dense(128)(features))))

    three_steps = {"update_horizon": 3}
    fractions = {"num_tau_samples": 64, "num_tau_prime_samples": 64, "num_quantile_samples": 32}
    kind, settings = {
        "dqn": (JaxDQNAgent, {}),
        "c51": (JaxRainbowAgent, {"replay_scheme": "uniform"}),
        "compact_rainbow": (JaxRainbowAgent, three_steps),
        "rainbow": (JaxFullRainbowAgent, three_steps),
        "qr_dqn": (JaxQuantileAgent, three_steps),
        "iqn": (JaxImplicitQuantileAgent, three_steps | fractions),
    }[agent]
    settings = settings | {"min_replay_history": WARM_UP, "epsilon_decay_period": 1}
    if not env.startswith("ALE/"):
        shape, classic = game.observation_space.shape, _is_classic(env)
        settings |= {
            "network": ClassicControlDQNNetwork if classic else MinAtarNetwork,
            "observation_shape": (*shape, 1) if classic else shape,
            "observation_dtype": np.float32,
            "stack_size": 1,
            "target_update_period": 300 if classic else 1000,
        }
    gin.bind_parameter("ReplayBuffer.batch_size", 128 if _is_classic(env) else 32)
    for owner in ("ReplayBuffer", "PrioritizedSamplingDistribution"):
        gin.bind_parameter(f"{owner}.max_capacity", 1_000_000)
    if kind is JaxFullRainbowAgent:  # It takes the common settings only through its base class.
        for name in [*settings]:
            gin.bind_parameter(f"JaxDQNAgent.{name}", settings.pop(name))
    return kind(int(game.action_space.n), **settings)


@dataclasses.dataclass(frozen=True)
class WholeRuns:
    """A library that can only train from the start. A short run's time is taken off, as that is its tracing."""

    parameters: int
    train: Callable[[int], float]  # The seconds for so many steps of each seed.
    steps: int
    seeds: int

    def rate(self, seconds: float) -> float:
        return self.seeds * self.steps / (self.train(_SHORT_RUN + self.steps) - self.train(_SHORT_RUN))


def ajax(agent: str, env: str, seeds: str, steps: str) -> WholeRuns:
    """Ajax's DQN or PQN, at munchausen's default sizes. Its DQN has RMSProp in place of Adam."""
    import ajax
    import jax
    from ajax.agents.DQN.train_DQN import mse_td_loss

    from munchausen.config.isolation import isolated
    from munchausen.config.online import resolve_online

    with isolated():
        ours = resolve_online(agent, env).experiment
    count, rollout = ours.runner.num_envs, ours.agent.rollout
    settings: dict[str, Any] = {"n_envs": count}
    if ours.environment.is_minatar:
        shape = ours.environment.probe().spec.observation.shape
        settings |= {"cnn_image_shape": shape, "architecture": ("128", "relu")}
    if rollout:
        settings |= {"n_steps": rollout.length, "n_epochs": rollout.epochs, "num_minibatches": rollout.minibatches}
    else:
        updates = round(count / ours.agent.update_period)
        settings |= {"n_gradient_steps": updates, "batch_size": ours.replay.batch_size, "td_loss_fn": mse_td_loss}

    def trained(steps: int) -> Any:
        learner = (ajax.PQN if rollout else ajax.DQN)(env.removeprefix("gymnax/"), **settings)
        return jax.block_until_ready(learner.train(seed=[*range(int(seeds))], n_timesteps=steps)[0])

    size = sum(leaf.size for leaf in jax.tree.leaves(trained(_SHORT_RUN).actor_state.params)) // int(seeds)
    return WholeRuns(size, lambda steps: timeit.timeit(lambda: trained(steps), number=1), int(steps), int(seeds))


def stable_baselines3(agent: str, env: str) -> Subject:
    """DQN or SAC. Its Atari network has VALID padding, and so 58% of the arithmetic."""
    from stable_baselines3 import DQN, SAC
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    common = {"learning_starts": WARM_UP, "exploration_initial_eps": 0.01, "exploration_final_eps": 0.01}
    common |= {"train_freq": 4, "buffer_size": 100_000}
    if agent == "sac":  # Its default networks, batch and update ratio are those of `sac`.
        model = SAC("MlpPolicy", env, learning_starts=WARM_UP)
    elif _is_classic(env):
        model = DQN("MlpPolicy", env, batch_size=128, policy_kwargs={"net_arch": [512, 512]}, **common)
    else:
        import ale_py  # noqa: F401

        game = make_atari_env(env, env_kwargs={"frameskip": 1}, wrapper_kwargs={"terminal_on_life_loss": False})
        model = DQN("CnnPolicy", VecFrameStack(game, 4), batch_size=32, **common)
    model.learn(WARM_UP + 16)

    def advance() -> int:
        model.learn(128, reset_num_timesteps=False)
        return 128

    acting = model.actor if agent == "sac" else model.q_net
    return Subject(sum(weights.numel() for weights in acting.parameters()), advance)
