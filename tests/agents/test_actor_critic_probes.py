"""The offline actor-critics learn the values and actions that can be worked out for tiny tasks."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import munchausen

SEED = 0
GAMMA = 0.8
SIDES = (-1.0, 1.0)  # A bandit's two observations. In each, the reward rises towards that side.
PULLS = 500

RUN = {
    "OfflineRunner.num_iterations": 4,
    "OfflineRunner.training_steps": 250,
    "OfflineRunner.batch_size": 128,
    "OfflineRunner.held_out_share": 0.0,
    "Mlp.hidden_sizes": (32,),
}


def twin_critics(owner):
    settings = {"gamma": GAMMA, "actor_learning_rate": 1e-3, "critic_learning_rate": 5e-3, "target_update_rate": 0.1}
    return {f"{owner}.{name}": value for name, value in settings.items()}


QUICK = {
    "td3_bc": twin_critics("Td3Bc"),
    "rebrac": twin_critics("Rebrac") | {"Rebrac.critic_penalty": 0},
    "iql": twin_critics("Iql"),
    "cql": twin_critics("Cql") | {"Cql.cloning_updates": 50, "Cql.num_samples": 4, "Cql.critic_learning_rate": 1e-2},
    "brac": twin_critics("Brac")
    | {
        "critic/Mlp.hidden_sizes": (32,),
        "Brac.behaviour_learning_rate": 1e-3,
        "Brac.behaviour_updates": 250,
        "Brac.imitation_updates": 50,
    },
    "awr": {
        "Awr.gamma": GAMMA,
        "Awr.actor_learning_rate": 1e-3,
        "Awr.critic_learning_rate": 5e-3,
        "Awr.critic_updates": 25,
        "Awr.actor_updates": 25,
    },
}


def train(agent, episodes, directory, settings=None):
    """The last row of metrics."""
    bindings = RUN | QUICK[agent] | (settings or {})
    return munchausen.train_offline(agent, episodes, base_dir=directory, seed=SEED, gin_bindings=bindings).metrics[-1]


def episode(observations, actions, rewards, *, terminates):
    is_last = np.arange(len(rewards)) == len(rewards) - 1
    return {
        "observations": np.float32(observations).reshape(len(rewards) + 1, -1),
        "actions": np.float32(actions).reshape(-1, 1),
        "rewards": np.float32(rewards),
        "terminations": is_last & terminates,
        "truncations": is_last & (not terminates),
    }


def evenly(distribution, count=PULLS):
    """A sample without sampling error: the distribution's quantiles."""
    return distribution.ppf((np.arange(count) + 0.5) / count)


def bandit(actions, reward):
    """One-step episodes. `reward` is a function of the action times the side."""
    return [
        episode([side, side], [action], [reward(side * action)], terminates=True)
        for side in SIDES
        for action in actions
    ]


def assert_acts(directory, expected, tolerance):
    policy = munchausen.load(directory)
    actions = [policy.act(np.float32([side]))[0] for side in SIDES]
    np.testing.assert_allclose(actions, [-expected, expected], atol=tolerance)


@pytest.mark.parametrize("agent", QUICK)
def test_a_time_out_bootstraps_and_a_termination_does_not(agent, tmp_path):
    """Every step pays 1, whatever the action. One chain stays in `loop` until it times out, and the other ends.

    The mean value is 3.2. It would be 1.5 if neither end bootstrapped, and 5 if both did.
    """
    loop, first, second = np.eye(3)
    episodes = []
    for action in evenly(stats.uniform(-1, 2), 100):
        episodes.append(episode([loop, loop, loop], [action, action], [1, 1], terminates=False))
        episodes.append(episode([first, second, loop], [action, action], [1, 1], terminates=True))
    values = [1 / (1 - GAMMA), 1 / (1 - GAMMA), 1 + GAMMA, 1]
    metrics = train(agent, episodes, tmp_path)
    assert metrics["mean_q"] == pytest.approx(np.mean(values), abs=0.1)


def test_td3_bc_balances_value_against_cloning(tmp_path):
    """With Q = 2 + a and logged actions of mean 0, the actor's loss is least at a = α / (2 (2 + a)), which is 0.5."""
    episodes = bandit(evenly(stats.uniform(-1, 2)), lambda action: 2 + action)
    metrics = train("td3_bc", episodes, tmp_path, {"Td3Bc.alpha": 2.5})
    assert_acts(tmp_path, 0.5, tolerance=0.06)
    assert metrics["mean_q"] == pytest.approx(2, abs=0.02)


@pytest.mark.parametrize("unit", [1, pytest.param(1e4, marks=pytest.mark.slow)])
def test_iql_tilts_the_behaviour_by_the_advantage_in_any_units(unit, tmp_path):
    """Rewards from 1 to 3 are scaled to a range of 1, so with β = 3 the policy's mean is that of exp(1.5 a)."""
    episodes = bandit(evenly(stats.uniform(-1, 2)), lambda action: unit * (2 + action))
    metrics = train("iql", episodes, tmp_path, {"Iql.actor_learning_rate": 3e-3})
    assert_acts(tmp_path, 1 / np.tanh(1.5) - 1 / 1.5, tolerance=0.06)
    assert metrics["mean_q"] == pytest.approx(2 * unit, rel=0.01)


def test_awr_tilts_the_behaviour_by_the_advantage(tmp_path):
    """Uniform actions that pay a have the standardised advantage √3 a. The policy's mean is that of exp(√3 a)."""
    episodes = bandit(evenly(stats.uniform(-1, 2)), lambda action: 2 + action)
    metrics = train("awr", episodes, tmp_path, {"Awr.temperature": 1.0})
    assert_acts(tmp_path, 1 / np.tanh(np.sqrt(3)) - 1 / np.sqrt(3), tolerance=0.06)
    assert metrics["mean_q"] == pytest.approx(2, abs=0.02)


def test_brac_moves_as_far_as_the_divergence_is_worth(tmp_path):
    """Before tanh, the behaviour is a Gaussian. The best policy maximises its mean reward less α times its KL."""
    alpha = 0.4
    behaviour = stats.norm(0, 0.5)
    noise = evenly(stats.norm())

    def divergence(mean, deviation):
        return np.log(behaviour.std() / deviation) + (deviation**2 + mean**2) / (2 * behaviour.var()) - 0.5

    def loss(policy):
        mean, deviation = policy
        return alpha * divergence(mean, deviation) - np.tanh(mean + deviation * noise).mean()

    best_mean, best_deviation = optimize.minimize(loss, [0, behaviour.std()], bounds=[(-2, 2), (0.1, 2)]).x
    episodes = bandit(np.tanh(evenly(behaviour)), lambda action: 2 + action)
    metrics = train("brac", episodes, tmp_path, {"Brac.alpha": alpha})
    assert_acts(tmp_path, np.tanh(best_mean), tolerance=0.06)
    assert metrics["divergence"] == pytest.approx(divergence(best_mean, best_deviation), abs=0.06)
    assert metrics["mean_q"] == pytest.approx(2, abs=0.02)


def conservative_values(rewards, behaviour, alpha):
    """The Q that minimises CQL's loss in a bandit, on a grid of actions with the probabilities `behaviour`."""

    def loss_and_gradient(q):
        loss = behaviour @ (q - rewards) ** 2 + alpha * (special.logsumexp(q) - behaviour @ q)
        return loss, 2 * behaviour * (q - rewards) + alpha * (special.softmax(q) - behaviour)

    return optimize.minimize(loss_and_gradient, rewards, jac=True, tol=1e-10).x


@pytest.mark.slow
def test_cql_stops_short_of_actions_that_the_data_hardly_has(tmp_path):
    """The reward is highest at the bound, but the conservative values peak well inside it. Their mean is unchanged."""
    alpha = 1.0
    behaviour = stats.truncnorm(-1 / 0.3, 1 / 0.3, scale=0.3)
    grid = np.linspace(-1, 1, 101)
    values = conservative_values(2 + 4 * grid, behaviour.pdf(grid) / behaviour.pdf(grid).sum(), alpha)
    episodes = bandit(evenly(behaviour), lambda action: 2 + 4 * action)
    metrics = train("cql", episodes, tmp_path, {"Cql.alpha": alpha, "Mlp.hidden_sizes": (24, 24)})
    assert_acts(tmp_path, grid[values.argmax()], tolerance=0.06)
    assert metrics["mean_q"] == pytest.approx(2, abs=0.05)
