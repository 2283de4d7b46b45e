"""One whole update of SAC, TD3+BC, ReBRAC, IQL, CQL, BRAC and AWR, against the papers' formulas in float64.

The reference uses NumPy alone, and takes its gradients by finite differences. A state is a dict of arrays, in which
a network is one vector. Every array starts at random, targets and the optimisers' moments too: so a target cannot
pass for its online network, and a step of Adam shows the gradient's size as well as its sign.
"""

import functools
from typing import NamedTuple

import jax
import numpy as np
import optax
import pytest

from munchausen.agents import Clock
from tests.offline import tasks

OBSERVATION_SIZE, ACTION_SIZE, HIDDEN_SIZE = 3, 2, 6


# The adapter. Nothing after it knows how a learner is built or called, how it keeps its state, or how it splits keys.


class Adapter:
    """A shipped learner on `EPISODES`, whose state is read and written as a dict of float64 arrays.

    A trained array `name` comes with "name/m", "name/v" and "name/count" under Adam, or "name/velocity" under SGD.
    AWR's "labels" have one number for each of `STEPS`.
    """

    def __init__(self, agent, settings):
        common = {
            "Mlp.hidden_sizes": (HIDDEN_SIZE,),
            "Dataset.standardise": False,
            "OfflineRunner.held_out_share": 0.0,
        }
        self._loop = tasks.loop(agent, EPISODES, common | settings)
        self._learner = self._loop.learner
        self._rows = np.asarray(self._loop.replay.rows)
        shapes = self._loop.state_shapes
        self._blank = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
        self._compiled = jax.jit(self._update, static_argnums=(0, 1))

    def shapes(self):
        """The shape of each array in the state, by name."""
        return {name: array.shape for name, array in self._read(self._blank).items()}

    def update(self, state, indices, key, updates_done):
        """The state and the metrics after one update on `STEPS[indices]`, with any labelling that is due first."""
        phase = self._learner.phase(updates_done)
        begins = updates_done == 0 or phase != self._learner.phase(updates_done - 1)
        own_state = self._write(state)._replace(updates=np.int32(updates_done))
        rows = self._rows[indices]
        own_state, metrics = self._compiled(phase, bool(begins and phase.begin), own_state, rows, key)
        return self._read(jax.device_get(own_state)), {name: float(value) for name, value in metrics.items()}

    def _update(self, phase, begins, state, rows, key):
        if begins:
            state = phase.begin(state, self._loop.replay)
        clock = Clock(state.updates, state.updates)
        steps = self._loop.replay.steps(rows, np.ones(len(rows), np.float32), self._learner.window, clock)
        state, report = phase.update(state, steps, clock, key)
        return state, report.metrics

    def _places(self, own_state):
        """The subtree of the learner's state that each name stands for."""
        renamed = {"policy": "actor"}
        places = {renamed.get(name, name): tree for name, tree in own_state.params.items()}
        places |= {name: tree for name, tree in dict(own_state.variables).items() if name == "labels"}
        places |= {f"target_{renamed.get(name, name)}": tree for name, tree in own_state.target_params.items()}
        for name, opt_state in own_state.optimizer_state.items():
            for suffix, field in {"m": "mu", "v": "nu", "count": "count", "velocity": "trace"}.items():
                tree = optax.tree.get(opt_state, field)
                if tree is not None:
                    places[f"{renamed.get(name, name)}/{suffix}"] = tree
        return places

    def _read(self, own_state):
        state = {}
        for name, tree in self._places(own_state).items():
            state[name] = np.concatenate([np.ravel(leaf) for leaf in _in_layer_order(tree)]).astype(np.float64)
        if "labels" in state:
            state["labels"] = state["labels"][self._rows]
        return state

    def _write(self, state):
        own_state = jax.tree.map(np.copy, self._blank)
        for name, tree in self._places(own_state).items():
            if name == "labels":
                tree[self._rows] = state[name]
                continue
            start = 0
            for leaf in _in_layer_order(tree):
                leaf[...] = state[name][start : start + leaf.size].reshape(leaf.shape)
                start += leaf.size
        return own_state


def _in_layer_order(tree):
    """The arrays of a network, or of a list of them: the hidden kernel and bias, then the output's."""
    if isinstance(tree, list):
        return [leaf for network in tree for leaf in _in_layer_order(network)]
    if isinstance(tree, dict):
        hidden = tree["torso"]["Dense_0"]
        output = tree["Dense_0"]
        return [hidden["kernel"], hidden["bias"], output["kernel"], output["bias"]]
    return [tree]


def _normal(key, *leading):
    return np.float64(jax.random.normal(key, (*leading, len(INDICES), ACTION_SIZE)))


def td3_bc_noise(key):
    return {"next_action": _normal(key)}


def cql_noise(key, count):
    critic_key, actor_key = jax.random.split(key)
    next_key, uniform_key, here_key, there_key = jax.random.split(critic_key, 4)
    return {
        "next_action": _normal(next_key),
        "uniform": np.float64(jax.random.uniform(uniform_key, (count, len(INDICES), ACTION_SIZE), minval=-1)),
        "candidates_here": _normal(here_key, count),
        "candidates_there": _normal(there_key, count),
        "action": _normal(actor_key),
    }


def brac_behaviour_noise(key):
    return {"action": _normal(key)}


def actor_critic_noise(key):
    critic_key, actor_key = jax.random.split(key)
    return {"next_action": _normal(critic_key), "action": _normal(actor_key)}


# The data: an episode that terminates, one that times out, and another that terminates.


class Steps(NamedTuple):
    observation: np.ndarray
    action: np.ndarray
    reward: np.ndarray
    terminated: np.ndarray
    next_observation: np.ndarray
    is_last: np.ndarray


def logged_episodes():
    episodes = tasks.episodes([4, 5, 3], terminated=(0, 2), shape=(OBSERVATION_SIZE,))
    for episode in episodes:
        episode["observations"] = 4 * episode["observations"] - 2
        if episode["terminations"][-1]:
            # A data set keeps no observation after a termination, and CQL draws candidates from π(0) there.
            episode["observations"][-1] = 0
    episodes[0]["actions"][1] = [1, -1]  # On the bounds, where a squashed Gaussian has no density.
    return episodes


def steps_of(episodes):
    flat = tasks.flat(episodes)
    return Steps(
        observation=np.float64(flat["observations"]),
        action=np.float64(flat["actions"]),
        reward=np.float64(flat["rewards"]),
        terminated=flat["terminals"],
        next_observation=np.float64(flat["next_observations"]),
        is_last=flat["terminals"] | flat["timeouts"],
    )


EPISODES = logged_episodes()
STEPS = steps_of(EPISODES)
INDICES = np.array([8, 1, 3, 6, 0, 11, 6, 9])  # Step 8 is the time-out, and 3 and 11 are the terminations.
BATCH = Steps(*(column[INDICES] for column in STEPS))


# The reference's parts.


def mlp(weights, inputs):
    """One hidden ReLU layer. The number of outputs follows from the number of weights."""
    kernel_size = inputs.shape[-1] * HIDDEN_SIZE
    kernel, bias, rest = np.split(weights, [kernel_size, kernel_size + HIDDEN_SIZE])
    hidden = np.maximum(inputs @ kernel.reshape(-1, HIDDEN_SIZE) + bias, 0)
    output_layer = rest.reshape(HIDDEN_SIZE + 1, -1)
    return hidden @ output_layer[:-1] + output_layer[-1]


def twin_q(critics, observation, action):
    """Both critics' values, [2, batch]."""
    inputs = np.concatenate([observation, action], axis=-1)
    return np.array([mlp(weights, inputs)[:, 0] for weights in np.split(critics, 2)])


def gaussian(weights, observation):
    """The mean and deviation before tanh. The log deviation is a sigmoid from −5 to 2, through the origin."""
    mean, raw = np.split(mlp(weights, observation), 2, axis=-1)
    return mean, np.exp(-5 + 7 / (1 + 0.4 * np.exp(-raw)))


def normal_log_density(x, mean, deviation):
    return np.sum(-0.5 * ((x - mean) / deviation) ** 2 - np.log(deviation * np.sqrt(2 * np.pi)), axis=-1)


def tanh_log_density(x, mean, deviation):
    """Of the action tanh(x), whose slope is 1 / cosh²(x)."""
    return normal_log_density(x, mean, deviation) + 2 * np.log(np.cosh(x)).sum(-1)


def sample(weights, observation, noise):
    """An action and its log density."""
    mean, deviation = gaussian(weights, observation)
    x = mean + deviation * noise
    return np.tanh(x), tanh_log_density(x, mean, deviation)


def kl_divergence(weights, other_weights, observation):
    mean, deviation = gaussian(weights, observation)
    other_mean, other_deviation = gaussian(other_weights, observation)
    spread = (deviation**2 + (mean - other_mean) ** 2) / (2 * other_deviation**2)
    return np.sum(np.log(other_deviation / deviation) + spread - 0.5, axis=-1)


def backup(gamma, next_value):
    return BATCH.reward + gamma * np.where(BATCH.terminated, 0, next_value)


def bellman_loss(critics, target):
    first, second = twin_q(critics, BATCH.observation, BATCH.action)
    return np.mean((first - target) ** 2) + np.mean((second - target) ** 2)


def mean_q(critics):
    return twin_q(critics, BATCH.observation, BATCH.action).mean()


def gradient(loss, weights, step=1e-6):
    nudges = step * np.eye(len(weights))
    return np.array([(loss(weights + nudge) - loss(weights - nudge)) / (2 * step) for nudge in nudges])


def adam_step(state, name, loss, learning_rate, beta1=0.9):
    """The entries of the state that one step of Adam changes (Kingma and Ba 2015)."""
    grad = gradient(loss, state[name])
    count = state[f"{name}/count"] + 1
    m = beta1 * state[f"{name}/m"] + (1 - beta1) * grad
    v = 0.999 * state[f"{name}/v"] + 0.001 * grad**2
    step = m / (1 - beta1**count) / (np.sqrt(v / (1 - 0.999**count)) + 1e-8)
    return {name: state[name] - learning_rate * step, f"{name}/m": m, f"{name}/v": v, f"{name}/count": count}


def momentum_step(state, name, loss, learning_rate, momentum):
    velocity = momentum * state[f"{name}/velocity"] + gradient(loss, state[name])
    return {name: state[name] - learning_rate * velocity, f"{name}/velocity": velocity}


def temperature_step(state, log_density, learning_rate):
    """SAC's, towards an entropy of minus the actions' size (Haarnoja et al. 2018)."""
    entropy = -log_density.mean()
    target_entropy = -ACTION_SIZE

    def loss(log_temperature):
        return log_temperature[0] * (entropy - target_entropy)

    return adam_step(state, "log_temperature", loss, learning_rate)


def target_step(state, name, rate):
    return {f"target_{name}": rate * state[name] + (1 - rate) * state[f"target_{name}"]}


# The updates. Each returns the new state and the metrics. The actor meets the critics after their step.


def td3_update(state, noise, settings, moves_actor):
    """TD3+BC's, or ReBRAC's if the settings have its penalties."""
    clip = settings["target_noise_clip"]
    smoothing = np.clip(settings["target_noise"] * noise["next_action"], -clip, clip)
    next_action = np.clip(np.tanh(mlp(state["target_actor"], BATCH.next_observation)) + smoothing, -1, 1)
    next_value = twin_q(state["target_critics"], BATCH.next_observation, next_action).min(0)
    distance = np.sum((next_action - np.roll(STEPS.action, -1, axis=0)[INDICES]) ** 2, axis=-1)
    target = backup(settings["gamma"], next_value - settings.get("critic_penalty", 0) * distance * ~BATCH.is_last)
    critic_loss = functools.partial(bellman_loss, target=target)
    new = state | adam_step(state, "critics", critic_loss, settings["critic_learning_rate"])
    metrics = {"loss": critic_loss(state["critics"]), "mean_q": mean_q(state["critics"])}
    if not moves_actor:
        return new, metrics | {"actor_loss": np.nan}

    def action_and_q(actor):
        action = np.tanh(mlp(actor, BATCH.observation))
        q = twin_q(new["critics"], BATCH.observation, action)
        return action, q[0] if "alpha" in settings else q.min(0)

    q_size = np.abs(action_and_q(state["actor"])[1]).mean()

    def actor_loss(actor):
        action, q = action_and_q(actor)
        squares = (action - BATCH.action) ** 2
        if "alpha" in settings:
            return squares.mean() - settings["alpha"] * q.mean() / q_size
        return settings["actor_penalty"] * squares.sum(-1).mean() - q.mean() / q_size

    new |= adam_step(state, "actor", actor_loss, settings["actor_learning_rate"])
    new |= target_step(new, "actor", settings["target_update_rate"])
    new |= target_step(new, "critics", settings["target_update_rate"])
    return new, metrics | {"actor_loss": actor_loss(state["actor"])}


def iql_update(state, settings, step):
    target_q = twin_q(state["target_critics"], BATCH.observation, BATCH.action).min(0)

    def value_loss(value):
        error = target_q - mlp(value, BATCH.observation)[:, 0]
        return np.mean(np.abs(settings["expectile"] - (error < 0)) * error**2)

    new = state | adam_step(state, "value", value_loss, settings["critic_learning_rate"])
    advantage = target_q - mlp(new["value"], BATCH.observation)[:, 0]
    weights = np.minimum(np.exp(settings["beta"] * advantage), settings["max_weight"])

    def actor_loss(actor, log_std):
        mean = np.tanh(mlp(actor, BATCH.observation))
        return -np.mean(weights * normal_log_density(BATCH.action, mean, np.exp(log_std)))

    cosine = (1 + np.cos(np.pi * step / settings["actor_decay_period"])) / 2
    rate = settings["actor_learning_rate"] * (0.01 + 0.99 * cosine)
    new |= adam_step(state, "actor", functools.partial(actor_loss, log_std=state["log_std"]), rate)
    new |= adam_step(state, "log_std", functools.partial(actor_loss, state["actor"]), rate)

    reward = settings["reward_scale"] * BATCH.reward + settings["reward_shift"]
    target = reward + settings["gamma"] * ~BATCH.terminated * mlp(new["value"], BATCH.next_observation)[:, 0]
    critic_loss = functools.partial(bellman_loss, target=target)
    new |= adam_step(state, "critics", critic_loss, settings["critic_learning_rate"])
    new |= target_step(new, "critics", settings["target_update_rate"])
    return new, {
        "loss": critic_loss(state["critics"]),
        "mean_q": mean_q(state["critics"]),
        "actor_loss": actor_loss(state["actor"], state["log_std"]),
        "value_loss": value_loss(state["value"]),
    }


def multiplier_step(state, name, excess, learning_rate):
    return adam_step(state, name, lambda log: -log[0] * excess, learning_rate)


def cql_update(state, noise, settings, clones):
    next_action, _ = sample(state["actor"], BATCH.next_observation, noise["next_action"])
    target = backup(settings["gamma"], twin_q(state["target_critics"], BATCH.next_observation, next_action).min(0))
    candidates = [(action, np.log(0.5**ACTION_SIZE)) for action in noise["uniform"]]
    candidates += [sample(state["actor"], BATCH.observation, each) for each in noise["candidates_here"]]
    candidates += [sample(state["actor"], BATCH.next_observation, each) for each in noise["candidates_there"]]

    def penalty(critics):
        total = 0
        for action, log_density in candidates:
            total += np.exp(twin_q(critics, BATCH.observation, action) - log_density)
        gaps = np.log(total) - twin_q(critics, BATCH.observation, BATCH.action)
        return gaps[0].mean() + gaps[1].mean()

    alpha = settings["alpha"] * np.exp(state["log_multiplier"][0]) if "target_gap" in settings else settings["alpha"]

    def critic_loss(critics):
        return bellman_loss(critics, target) + alpha * penalty(critics)

    new = state | adam_step(state, "critics", critic_loss, settings["critic_learning_rate"])
    new, metrics = soft_actor_step(new, noise, settings, clones)
    if "target_gap" in settings:
        excess = penalty(state["critics"]) / 2 - settings["target_gap"]
        new |= multiplier_step(state, "log_multiplier", excess, settings["critic_learning_rate"])
        metrics["alpha"] = alpha
    return new, metrics | {
        "loss": critic_loss(state["critics"]),
        "bellman_loss": bellman_loss(state["critics"], target),
        "conservative_loss": penalty(state["critics"]),
        "mean_q": mean_q(state["critics"]),
    }


def sac_update(state, noise, settings):
    next_action, log_density = sample(state["actor"], BATCH.next_observation, noise["next_action"])
    next_q = twin_q(state["target_critics"], BATCH.next_observation, next_action).min(0)
    target = backup(settings["gamma"], next_q - np.exp(state["log_temperature"]) * log_density)
    critic_loss = functools.partial(bellman_loss, target=target)
    new = state | adam_step(state, "critics", critic_loss, settings["critic_learning_rate"])
    new, metrics = soft_actor_step(new, noise, settings)
    critics = state["critics"]
    return new, metrics | {"loss": critic_loss(critics), "mean_q": mean_q(critics), "entropy": -log_density.mean()}


def soft_actor_step(state, noise, settings, clones=False):
    """What follows the critics' step in SAC and in CQL."""
    temperature = np.exp(state["log_temperature"][0])

    def actor_loss(actor):
        action, log_density = sample(actor, BATCH.observation, noise["action"])
        if clones:
            return np.mean(temperature * log_density - logged_log_density(actor))
        return np.mean(temperature * log_density - twin_q(state["critics"], BATCH.observation, action).min(0))

    new = state | adam_step(state, "actor", actor_loss, settings["actor_learning_rate"])
    _, log_density = sample(state["actor"], BATCH.observation, noise["action"])
    new |= temperature_step(state, log_density, settings["actor_learning_rate"])
    new |= target_step(new, "critics", settings["target_update_rate"])
    return new, {"actor_loss": actor_loss(state["actor"]), "temperature": temperature}


def logged_log_density(weights):
    inside = np.float64(np.float32(0.999))  # arctanh is so steep here that the bound's own rounding shows.
    logged = np.arctanh(np.clip(BATCH.action, -inside, inside))
    return tanh_log_density(logged, *gaussian(weights, BATCH.observation))


def brac_behaviour_update(state, noise, settings):
    temperature = np.exp(state["log_temperature"][0])

    def misfit(behaviour):
        if settings["behaviour_fit"] == "likelihood":
            return -logged_log_density(behaviour).mean()
        mean, deviation = gaussian(behaviour, BATCH.observation)
        held_mean = gaussian(state["behaviour"], BATCH.observation)[0]
        inside = abs(BATCH.action) < 0.99
        numbers = np.arctanh(BATCH.action[inside]), held_mean[inside], deviation[inside]
        return (50 * np.sum((np.tanh(mean) - BATCH.action) ** 2) - tanh_log_density(*numbers)) / len(mean)

    def own_log_density(behaviour):
        return sample(behaviour, BATCH.observation, noise["action"])[1]

    def loss(behaviour):
        entropy = -own_log_density(behaviour).mean()
        return misfit(behaviour) - temperature * entropy

    new = state | adam_step(state, "behaviour", loss, settings["behaviour_learning_rate"])
    new |= temperature_step(state, own_log_density(state["behaviour"]), settings["behaviour_learning_rate"])
    if settings["starts_as_behaviour"]:
        new["actor"] = new["behaviour"]
    return new, {"behaviour_loss": misfit(state["behaviour"])}


def brac_update(state, noise, settings, only_imitates):
    """The divergence is exact, where the paper estimates it from samples."""
    alpha = settings["alpha"] or np.exp(state["log_alpha"][0])
    next_action, _ = sample(state["actor"], BATCH.next_observation, noise["next_action"])
    next_value = twin_q(state["target_critics"], BATCH.next_observation, next_action).min(0)
    if settings["penalty"] == "value":
        next_value -= alpha * kl_divergence(state["actor"], state["behaviour"], BATCH.next_observation)
    critic_loss = functools.partial(bellman_loss, target=backup(settings["gamma"], next_value))
    new = state | adam_step(state, "critics", critic_loss, settings["critic_learning_rate"])

    def divergence(actor):
        return kl_divergence(actor, state["behaviour"], BATCH.observation).mean()

    def actor_loss(actor):
        if only_imitates:
            return alpha * divergence(actor)
        action, _ = sample(actor, BATCH.observation, noise["action"])
        return alpha * divergence(actor) - twin_q(new["critics"], BATCH.observation, action).min(0).mean()

    new |= adam_step(state, "actor", actor_loss, settings["actor_learning_rate"])
    new |= target_step(new, "critics", settings["target_update_rate"])
    metrics = {}
    if not settings["alpha"]:
        excess = 0 if only_imitates else divergence(state["actor"]) - ACTION_SIZE * settings["target_divergence"]
        new |= multiplier_step(state, "log_alpha", excess, settings["critic_learning_rate"])
        metrics["alpha"] = alpha
    return new, metrics | {
        "loss": critic_loss(state["critics"]),
        "mean_q": mean_q(state["critics"]),
        "actor_loss": actor_loss(state["actor"]),
        "divergence": divergence(state["actor"]),
    }


def awr_step(state, name, loss, learning_rate, settings):
    step = momentum_step if settings["update_rule"] == "sgd" else adam_step
    return step(state, name, loss, learning_rate, settings["momentum"])


def awr_value_unit(settings):
    """The value network counts in units of the return that the root mean square reward would bring for ever."""
    return np.sqrt(np.mean(STEPS.reward**2)) / (1 - settings["gamma"])


def awr_values(weights, observation, settings):
    return awr_value_unit(settings) * mlp(weights, observation)[:, 0]


def awr_returns(state, settings):
    """The TD(λ) return of each of `STEPS`."""
    next_values = awr_values(state["value"], STEPS.next_observation, settings)
    returns = np.zeros(len(next_values))
    for t in reversed(range(len(returns))):
        if STEPS.terminated[t]:
            future = 0
        elif STEPS.is_last[t]:
            future = next_values[t]
        else:
            future = (1 - settings["td_lambda"]) * next_values[t] + settings["td_lambda"] * returns[t + 1]
        returns[t] = STEPS.reward[t] + settings["gamma"] * future
    return returns


def awr_value_update(state, settings, relabels):
    returns = awr_returns(state, settings) if relabels else state["labels"]

    def loss(value):
        errors = awr_values(value, BATCH.observation, settings) - returns[INDICES]
        return 0.5 * np.mean((errors / awr_value_unit(settings)) ** 2)

    stepped = awr_step(state, "value", loss, settings["critic_learning_rate"], settings)
    values = awr_values(state["value"], BATCH.observation, settings)
    return state | stepped | {"labels": returns}, {"value_loss": loss(state["value"]), "mean_q": values.mean()}


def awr_actor_update(state, settings, relabels):
    advantages = state["labels"]
    if relabels:
        advantages = awr_returns(state, settings) - awr_values(state["value"], STEPS.observation, settings)
        advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-5)
    weights = np.minimum(np.exp(advantages[INDICES] / settings["temperature"]), settings["max_weight"])

    def loss(actor):
        mean = mlp(actor, BATCH.observation)
        log_density = normal_log_density(BATCH.action, mean, settings["action_deviation"])
        beyond_bounds = mean - np.clip(mean, -1, 1)
        return np.mean(-weights * log_density + settings["bound_weight"] * 0.5 * np.sum(beyond_bounds**2, axis=-1))

    stepped = awr_step(state, "actor", loss, settings["actor_learning_rate"], settings)
    return state | stepped | {"labels": advantages}, {"loss": loss(state["actor"])}


# The comparisons. No two settings are equal and none is at its default, so that a mix-up shows.

SHARED = {"gamma": 0.8, "actor_learning_rate": 0.03, "critic_learning_rate": 0.05}
TWIN_CRITICS = SHARED | {"target_update_rate": 0.25}
TD3 = TWIN_CRITICS | {"target_noise": 0.6, "target_noise_clip": 0.7, "actor_period": 3}
TD3_BC = TD3 | {"alpha": 1.7}
REBRAC = TD3 | {"actor_penalty": 0.35, "critic_penalty": 0.45}
IQL = TWIN_CRITICS | {"expectile": 0.85, "beta": 1.3, "max_weight": 1.5, "actor_decay_period": 9}
IQL |= {"normalize_rewards": False, "reward_scale": 0.4, "reward_shift": -0.6}
CQL = TWIN_CRITICS | {"alpha": 1.7, "num_samples": 3, "cloning_updates": 2}
BRAC = TWIN_CRITICS | {"behaviour_learning_rate": 0.02, "behaviour_updates": 4, "imitation_updates": 3}
BRAC_BY_PENALTY = {
    "value": BRAC | {"penalty": "value", "alpha": None, "target_divergence": 0.15},
    "policy": BRAC | {"penalty": "policy", "alpha": 0.4},
}
BRAC_BY_PENALTY["value"] |= {"behaviour_fit": "squared_error", "starts_as_behaviour": True}
BRAC_BY_PENALTY["policy"] |= {"behaviour_fit": "likelihood", "starts_as_behaviour": False}
AWR = SHARED | {
    "td_lambda": 0.6,
    "temperature": 0.7,
    "max_weight": 2.0,
    "action_deviation": 0.5,
    "bound_weight": 3.0,
    "momentum": 0.75,
    "critic_updates": 4,
    "actor_updates": 6,
}

over_seeds = pytest.mark.parametrize("seed", range(3))


def bindings(owner, settings):
    return {f"{owner}.{name}": value for name, value in settings.items()}


@pytest.fixture(scope="module")
def td3_bc():
    return Adapter("td3_bc", bindings("Td3Bc", TD3_BC))


@pytest.fixture(scope="module")
def sac():
    return Adapter("sac", bindings("Sac", TWIN_CRITICS | {"normalize_rewards": False}))


@pytest.fixture(scope="module")
def rebrac():
    return Adapter("rebrac", bindings("Rebrac", REBRAC) | {"critic/Mlp.layer_norm": False})


@pytest.fixture(scope="module")
def iql():
    return Adapter("iql", bindings("Iql", IQL))


@pytest.fixture(scope="module", params=[pytest.param(CQL, marks=pytest.mark.slow), CQL | {"target_gap": 0.9}])
def cql(request):
    return Adapter("cql", bindings("Cql", request.param)), request.param


@pytest.fixture(scope="module")
def brac_by_penalty():
    critic_size = {"critic/Mlp.hidden_sizes": (HIDDEN_SIZE,)}
    return {name: Adapter("brac", bindings("Brac", each) | critic_size) for name, each in BRAC_BY_PENALTY.items()}


@pytest.fixture(scope="module", params=["adam", pytest.param("sgd", marks=pytest.mark.slow)])
def awr(request):
    settings = AWR | {"update_rule": request.param}
    return Adapter("awr", bindings("Awr", settings)), settings


def random_state(adapter, seed):
    rng = np.random.default_rng(seed)
    state = {}
    for name, shape in sorted(adapter.shapes().items()):
        if name.endswith("/count"):
            values = rng.integers(2, 9, shape)
        elif name.endswith("/v"):
            values = rng.uniform(0.001, 0.01, shape)
        elif name.endswith("/m"):
            values = rng.normal(0, 0.1, shape)
        elif name in ("behaviour", "actor") and "log_temperature" in adapter.shapes():
            values = rng.normal(0, 0.25, shape)  # Larger weights would give deviations too far apart for float32.
        else:
            values = rng.normal(0, 0.5, shape)
        state[name] = np.float64(np.float32(values))
    return state


def assert_same_update(actual, expected):
    for found, wanted in zip(actual, expected, strict=True):
        assert found.keys() == wanted.keys()
        for name in wanted:
            np.testing.assert_allclose(found[name], wanted[name], rtol=1e-4, atol=1e-5, err_msg=name)


@over_seeds
@pytest.mark.parametrize(("updates_done", "moves_actor"), [(0, False), (1, False), (2, True), (3, False), (5, True)])
def test_td3_bc(td3_bc, updates_done, moves_actor, seed):
    state = random_state(td3_bc, seed)
    key = jax.random.key(seed)
    expected = td3_update(state, td3_bc_noise(key), TD3_BC, moves_actor)
    assert_same_update(td3_bc.update(state, INDICES, key, updates_done), expected)


@over_seeds
def test_sac(sac, seed):
    state = random_state(sac, seed)
    key = jax.random.key(seed)
    expected = sac_update(state, actor_critic_noise(key), TWIN_CRITICS)
    assert_same_update(sac.update(state, INDICES, key, updates_done=0), expected)


@over_seeds
@pytest.mark.parametrize(("updates_done", "moves_actor"), [(1, False), (2, True)])
def test_rebrac(rebrac, updates_done, moves_actor, seed):
    state = random_state(rebrac, seed)
    key = jax.random.key(seed)
    expected = td3_update(state, td3_bc_noise(key), REBRAC, moves_actor)
    assert_same_update(rebrac.update(state, INDICES, key, updates_done), expected)


@over_seeds
def test_iql(iql, seed):
    state = random_state(iql, seed)
    expected = iql_update(state, IQL, step=4)
    assert_same_update(iql.update(state, INDICES, jax.random.key(seed), updates_done=4), expected)


@over_seeds
@pytest.mark.parametrize(("updates_done", "clones"), [(1, True), (2, False)])
def test_cql(cql, updates_done, clones, seed):
    adapter, settings = cql
    state = random_state(adapter, seed)
    key = jax.random.key(seed)
    expected = cql_update(state, cql_noise(key, CQL["num_samples"]), settings, clones)
    assert_same_update(adapter.update(state, INDICES, key, updates_done), expected)


@over_seeds
@pytest.mark.parametrize("updates_done", [0, 3])
@pytest.mark.parametrize("penalty", ["value", "policy"])
def test_brac_first_fits_the_behaviour(brac_by_penalty, penalty, updates_done, seed):
    brac = brac_by_penalty[penalty]
    state = random_state(brac, seed)
    key = jax.random.key(seed)
    expected = brac_behaviour_update(state, brac_behaviour_noise(key), BRAC_BY_PENALTY[penalty])
    assert_same_update(brac.update(state, INDICES, key, updates_done), expected)


@over_seeds
@pytest.mark.parametrize("penalty", ["value", "policy"])
@pytest.mark.parametrize(("updates_done", "only_imitates"), [(4, True), (6, True), (7, False)])
def test_brac(brac_by_penalty, penalty, updates_done, only_imitates, seed):
    brac = brac_by_penalty[penalty]
    state = random_state(brac, seed)
    key = jax.random.key(seed)
    expected = brac_update(state, actor_critic_noise(key), BRAC_BY_PENALTY[penalty], only_imitates)
    assert_same_update(brac.update(state, INDICES, key, updates_done), expected)


@over_seeds
@pytest.mark.parametrize(("updates_done", "relabels"), [(0, True), (2, False), (3, False), (10, True)])
def test_awr_fits_values_to_returns(awr, updates_done, relabels, seed):
    awr, settings = awr
    state = random_state(awr, seed)
    expected = awr_value_update(state, settings, relabels)
    assert_same_update(awr.update(state, INDICES, jax.random.key(seed), updates_done), expected)


@over_seeds
@pytest.mark.parametrize(("updates_done", "relabels"), [(4, True), (6, False), (9, False), (14, True)])
def test_awr_weights_actions_by_advantage(awr, updates_done, relabels, seed):
    awr, settings = awr
    state = random_state(awr, seed)
    expected = awr_actor_update(state, settings, relabels)
    assert_same_update(awr.update(state, INDICES, jax.random.key(seed), updates_done), expected)
