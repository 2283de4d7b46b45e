"""Extra losses, hooks, target averaging and parts that are passed as objects."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import munchausen
from munchausen import losses
from munchausen.agents import Learner
from munchausen.errors import InputError
from munchausen.replay import Uniform
from munchausen.storage.fingerprints import object_fingerprint
from tests.agents.test_learner import BATCH, CLOCK, KEY, SMALL, SPEC, STEPS
from tests.agents.test_networks import PONG
from tests.helpers import bindings, events, experiment, result, started_loop
from tests.probes import Picture


def train(directory, objects, *layers):
    return munchausen.train("dqn", "CartPole-v1", base_dir=directory, gin_bindings=[*bindings(*layers), objects])


class RewardModel(nn.Module):
    """Predicts the reward from the features, with a layer of its own."""

    weight: float = 0.5

    @nn.compact
    def __call__(self, passes, batch, key):
        error = (nn.Dense(1)(passes.online.features)[:, 0] - batch.reward) ** 2
        return error, {"reward_error": error}


@dataclasses.dataclass(frozen=True)
class Term:
    compute: object
    weight: float = 1.0

    def __call__(self, passes, batch, key):
        return self.compute(passes)


@dataclasses.dataclass(frozen=True)
class Counter:
    period: int = 7

    def init(self, params):
        return 0

    def __call__(self, state, calls, tools):
        return state, calls + 1, {"calls": calls + 1, "at": state.updates, "sampled": tools.sample(5).reward.sum()}


@dataclasses.dataclass(frozen=True)
class Rewrite:
    change: object
    period: int = 1

    def __call__(self, state, own, tools):
        return self.change(state), own, {}


def test_an_extra_loss_is_weighted_and_trains_its_own_parameters_and_the_torso():
    plain, extended = (Learner(dataclasses.replace(SMALL, extra_losses=terms), SPEC) for terms in ((), [RewardModel()]))
    start = jax.jit(extended.init)(KEY)
    (base, base_report), (after, report) = (
        jax.jit(plain.update)(jax.jit(plain.init)(KEY), STEPS, CLOCK, KEY),
        jax.jit(extended.update)(start, STEPS, CLOCK, KEY),
    )

    network, layer = plain.network, start.params["extra_losses"]["0"]["Dense_0"]
    features = network.apply({"params": start.params}, network.encode(BATCH.state), method="features")
    error = np.asarray(features @ layer["kernel"] + layer["bias"])[:, 0] - BATCH.reward
    assert report.metrics["loss"] - base_report.metrics["loss"] == pytest.approx(
        0.5 * np.mean(BATCH.weight * error**2), 1e-4
    )
    assert report.metrics["reward_error"] == pytest.approx(np.mean(error**2), 1e-5)
    moved = after.params["extra_losses"]["0"]["Dense_0"]["bias"] - layer["bias"]
    assert moved[0] == pytest.approx(-0.1 * 0.5 * np.mean(BATCH.weight * 2 * error), 1e-4)
    assert not np.allclose(after.params["torso"]["Dense_0"]["kernel"], base.params["torso"]["Dense_0"]["kernel"])
    np.testing.assert_allclose(report.priorities, base_report.priorities, 1e-6)


def test_an_extra_loss_can_make_a_pass_of_its_own():
    def again(passes):
        return 0.0, {"gap": passes.target.on(passes.online_next.inputs, KEY).q_values - passes.online_next.q_values}

    learner = Learner(dataclasses.replace(SMALL, extra_losses=[Term(again)]), SPEC)
    assert jax.jit(lambda: learner.update(learner.init(KEY), STEPS, CLOCK, KEY))()[1].metrics["gap"] == 0


def test_an_extra_loss_repeats_no_forward_pass():
    term = Term(
        lambda passes: (
            (passes.online.features - passes.target_next.features).mean() + passes.online.q_values.mean(),
            {},
        )
    )
    learner = Learner(dataclasses.replace(experiment("dqn", "ALE/Pong-v5").agent, extra_losses=[term]), PONG)
    steps = STEPS._replace(state=PONG.zeros(4, 4), next_state=PONG.zeros(4, 4))
    program = jax.jit(learner.update).lower(jax.eval_shape(learner.init, KEY), steps, CLOCK, KEY).as_text()
    assert program.count("stablehlo.convolution") == 3 * 2 + 5  # As for plain DQN.


def test_own_metrics_are_logged_and_own_state_is_saved(tmp_path):
    parts = {"Agent.extra_losses": [RewardModel()], "Agent.hooks": [Counter()]}
    train(tmp_path / "resumed", parts, {"Runner.num_iterations": 1})
    rows = train(tmp_path / "resumed", parts).metrics
    # 40 updates, and then 50 more: calls 1 to 5, and then 6 to 12. Each CartPole step pays 1.
    assert [(row["calls"], row["at"], row["sampled"]) for row in rows] == [(3, 21, 5), (9, 63, 5)]
    assert {"reward_error", "calls"} <= {tag for _, tag, _ in events(tmp_path / "resumed")}
    assert munchausen.load(tmp_path / "resumed").q_values([0, 0, 0, 0]).shape == (2,)

    with pytest.raises(InputError, match=r"needs them again: Agent\.extra_losses, Agent\.hooks"):
        munchausen.train(base_dir=tmp_path / "again", gin_files=tmp_path / "resumed/config.gin")
    with pytest.raises(InputError, match=r"Agent\.extra_losses: RewardModel #\w+ -> RewardModel #"):
        train(tmp_path / "resumed", parts | {"Agent.extra_losses": [RewardModel(0.4)]})


@pytest.mark.costly
def test_a_hook_or_a_term_that_only_measures_leaves_the_run_as_it_was(tmp_path):
    term = Term(lambda passes: (0.0, {"never": jnp.nan}))
    assert (
        train(
            tmp_path / "measured", {"Agent.hooks": [Counter()], "Agent.extra_losses": [term]}, {"Runner.num_envs": 16}
        ).metrics[-1]["never"]
        is None
    )
    train(tmp_path / "plain", {}, {"Runner.num_envs": 16})
    assert result(tmp_path / "measured")["weights"] == result(tmp_path / "plain")["weights"]


def test_an_objects_fingerprint_follows_all_that_it_computes_with():
    cell = """
import jax, optax
def helper(x): return x + 1
class Part:
    weight = 0.1
    def __init__(self):
        self.parts = jax.nn.silu, optax.MultiSteps(optax.adam(optax.exponential_decay(2, 3, 0.4)), 5).update
    @property
    def size(self): return 6
    def __call__(self, x, scale=7): return helper(x)
"""

    def fingerprint(text):
        exec(text, scope := {"__name__": __name__})
        return object_fingerprint(scope["Part"]())

    edits = [("+ 1", "- 1"), ("0.1", "0.2"), ("silu", "relu"), ("(2,", "(9,"), ("5)", "9)"), ("6", "9"), ("7", "9")]
    assert fingerprint(cell) == fingerprint(cell)
    assert [old for old, new in edits if fingerprint(cell.replace(old, new)) == fingerprint(cell)] == []


def test_a_hook_runs_between_a_rounds_updates_and_may_share_arrays():
    hook = Rewrite(lambda state: state._replace(target_params=state.params, target_age=state.updates), period=6)
    with started_loop("dqn", "CartPole-v1", {"Runner.num_envs": 16}, objects={"Agent.hooks": [hook]}) as run:
        while run.state.updates < 14:
            run.round()
        assert (run.state.updates, run.state.learner.target_age) == (14, 12 + 2 * 4)


def test_the_target_can_follow_by_a_moving_average():
    learner = Learner(dataclasses.replace(SMALL, target_update_period=1, target_update_rate=0.25), SPEC)
    before = jax.jit(learner.init)(KEY)
    after = jax.jit(learner.update)(before, STEPS, CLOCK, KEY)[0]
    expected = jax.tree.map(lambda old, new: 0.75 * old + 0.25 * new, before.target_params, after.params)
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-7), after.target_params, expected)


CELL = """
import flax.linen as nn

class Torso(nn.Module):
    width: int

    @nn.compact
    def __call__(self, x):
        return nn.tanh(nn.Dense(self.width)(x))
"""


def test_parts_from_a_notebook_cell_train_resume_and_load(tmp_path, capsys):
    def parts(cell=CELL, width=6, rate=1e-3):
        exec(cell, scope := {"__name__": __name__})
        objects = {"Agent.torso": scope["Torso"](width), "Agent.optimizer": optax.adamw(rate)}
        return objects | {"Agent.operator": losses.Munchausen(alpha=0.5), "Agent.gamma": np.float64(0.9)}

    train(tmp_path, parts(), {"Runner.num_iterations": 1})
    assert "the same call" in capsys.readouterr().out
    assert len(train(tmp_path, parts()).metrics) == 2
    assert "Agent.gamma = 0.9\n" in (tmp_path / "config.gin").read_text()
    for changed, name in [
        (parts(CELL.replace("tanh", "relu")), "torso"),
        (parts(rate=1e-2), "optimizer"),
        ({}, "operator"),
    ]:
        with pytest.raises(InputError, match=f"Agent.{name}: "):
            train(tmp_path, changed)
    torso = parts()["Agent.torso"]
    export = munchausen.export(tmp_path, tmp_path / "agent.safetensors")
    assert munchausen.load(export, network=torso).act([0, 0, 0, 0]) in (0, 1)
    assert len(munchausen.evaluate(tmp_path, episodes=2, network=torso).returns) == 2


@pytest.mark.parametrize(("layer", "per_call"), [(lambda x: nn.Conv(1, (3, 3))(x), 1), (lambda x: nn.Dense(1)(x), 4)])
def test_only_a_torsos_own_convolutions_take_updates_out_of_the_compiled_loop(layer, per_call):
    torso = {"Agent.torso": module(lambda self, x: layer(x).reshape(len(x), -1))}
    with started_loop("dqn", lambda: Picture((6, 6, 1)), {"Runner.num_envs": 16}, objects=torso) as run:
        assert run.loop.per_call == (per_call if jax.default_backend() == "cpu" else 4)


def faulty(base, **methods):
    return type("Faulty", (base,), methods)()


def module(call):
    return type("Faulty", (nn.Module,), {"__call__": nn.compact(call)})()


WRONG = {
    "torso": (module(lambda self, x: x.T), r"Faulty must return \[batch, features\].*\[1, any\], not \[4, 1\]"),
    "torso ": (module(lambda self, x: nn.BatchNorm(False)(x)), "Faulty .* changes its variables outside training"),
    "hidden": (module(lambda self, x, dense: x[None]), r"Faulty must return \[batch, units\]"),
    "head": (faulty(losses.Scalar, q_values=lambda self, outputs: outputs), "Faulty must return Q-values"),
    "head ": (
        faulty(losses.Scalar, loss=lambda *_: losses.ItemLoss(jnp.ones(()), jnp.ones(8))),
        "Faulty must return one loss",
    ),
    "operator": (faulty(object, __call__=lambda self, q, action: losses.Backup(action)), "Faulty must return weights"),
    "exploration": (faulty(object, choose=lambda self, q, key: q), r"Faulty must return actions.*\[4\], not \[4, 2\]"),
    "sampler": (faulty(Uniform, draw=lambda *_: (np.zeros(6, int), np.ones(6))), "Faulty must return rows and weights"),
    "optimizer": (optax.stateless(lambda steps, _: jax.tree.map(jnp.sum, steps)), "optimizer must return steps shaped"),
    "extra_losses": (
        [Term(lambda passes: (passes.online.q_values, {}))],
        r"Term must return a scalar loss.*not \[8, 2\]",
    ),
    "extra_losses ": ([Term(lambda passes: (0.0, {"loss": 1}))], "Term returns a metric named 'loss'"),
    "hooks": (
        [Rewrite(lambda state: state._replace(updates=jnp.ones(2)))],
        r"Rewrite must keep.*updates goes from int32\[\]",
    ),
    "hooks ": ([Counter(period=0)], r"Counter\.period must be"),
}


@pytest.mark.parametrize("name", WRONG)
def test_a_wrong_part_is_named_at_start_up(name, tmp_path):
    part, message = WRONG[name]
    with pytest.raises(InputError, match=message):
        train(tmp_path / "run", {f"Agent.{name.strip()}": part})
    assert not (tmp_path / "run").exists()
