"""The examples: a value worked by hand for each, exact resume, and the way through a sweep to a report."""

import ast
import json
import math
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import munchausen
from munchausen.agents import Agent, HookTools, Learner
from munchausen.envs.gymnasium_backend import GymnasiumBackend
from munchausen.losses import Prediction, Target
from munchausen.networks import Hidden, Mlp
from munchausen.spec import Field, Spec
from tests.helpers import ROOT, bindings, result, train
from tests.runs.test_resume import interrupt_at

EXAMPLES = ROOT / "examples"
SETTINGS = {"mico": {}, "redo": {"Redo.period": 7, "Redo.threshold": 0.5}, "hl_gauss": {}, "nim": {}}


def load(name):
    return SimpleNamespace(**runpy.run_path(str(EXAMPLES / f"{name}.py")))


def test_mico_by_hand():
    def features(*rows):
        return SimpleNamespace(features=jnp.array(rows))

    passes = SimpleNamespace(
        online=features([1.0, 0], [0, 2]), target=features([1.0, 0], [0, 1]), target_next=features([1.0, 0], [1, 1])
    )
    batch = SimpleNamespace(reward=jnp.array([0.0, 1]))
    loss, _ = load("mico").Mico(beta=0.1, gamma=0.5)(passes, batch, None)
    # U = [[1, 1 + π/20], [2.5 + π/20, 2.5]], and Ū = [[1, 1.5 + π/40], [1.5 + π/40, 2]].
    across = 1 + (1.5 + math.pi / 40) / 2
    errors = [[1 - 0.5, 1 + math.pi / 20 - across], [2.5 + math.pi / 20 - across, 2.5 - 1]]
    expected = [(errors[0][0] ** 2 / 2 + errors[0][1] ** 2 / 2) / 2, (errors[1][0] ** 2 / 2 + errors[1][1] - 0.5) / 2]
    np.testing.assert_allclose(loss, expected, atol=1e-4)


def test_redo_by_hand():
    agent = Agent(torso=Mlp((3,), layer_norm=False), hidden=Hidden(()), stack_size=1)
    learner = Learner(agent, Spec(Field((1,), "float32", -1, 1), 2))
    state = jax.eval_shape(learner.init, jax.random.key(0))
    state = jax.tree.map(lambda leaf: np.ones(leaf.shape, leaf.dtype), state)
    # On the input 1 the neurons give 0, 0.1 and 5.9. Their mean is 2, so the first two are under a tenth of it.
    state.params["torso"]["Dense_0"] = {"kernel": np.float32([[-1, 0.1, 5.9]]), "bias": np.zeros(3, np.float32)}
    fresh = jax.tree.map(lambda leaf: np.full_like(leaf, 7), state.params)
    tools = HookTools(None, lambda size: SimpleNamespace(state=np.ones((size, 1, 1))), lambda _: fresh, learner.network)
    after, _, metrics = jax.jit(lambda state: load("redo").Redo()(state, (), tools))(state)
    assert after.params["torso"]["Dense_0"]["kernel"].tolist() == [[7, 7, pytest.approx(5.9)]]
    assert after.params["actions"]["kernel"].tolist() == [[0, 0], [0, 0], [1, 1]]
    for moment in (optax.tree.get(after.optimizer_state, name) for name in ("mu", "nu")):
        assert moment["torso"]["Dense_0"]["bias"].tolist() == [0, 0, 1]
        assert moment["actions"]["kernel"].tolist() == [[0, 0], [0, 0], [1, 1]]
    assert metrics["dormant_share"].tolist() == [True, True, False]


def test_hl_gauss_by_hand():
    head = load("hl_gauss").HlGauss(vmin=0, vmax=2, num_outputs=2, smoothing=0.5)
    # Even logits are worth 1, so the target is 0 + 0.5 · 1. The edges lie at −1, 1 and 3 deviations from it.
    target = Target(jnp.zeros((1, 2)), jnp.ones(1), jnp.array(0.0), jnp.array(0.5))
    first = 0.682689 / (0.682689 + 0.157305)
    loss = head.loss(Prediction(jnp.log(jnp.array([0.25, 0.75]))), target).loss
    assert loss == pytest.approx(-first * math.log(0.25) - (1 - first) * math.log(0.75), rel=1e-5)
    assert head.q_values(jnp.log(jnp.array([0.25, 0.75]))) == pytest.approx(1.25)


def test_nim_by_hand(monkeypatch):
    monkeypatch.setattr(gymnasium, "register", lambda *_: None)
    nim = load("nim")
    env = nim.RandomOpponent(nim.Nim())
    env.reset(seed=0)
    env.unwrapped.heaps = np.array([2, 0, 1])
    assert np.flatnonzero(env.unwrapped.info()["action_mask"]).tolist() == [0, 1, 10]
    assert env.step(1)[1:3] == (-1, True)  # Taking both leaves the last stone to the opponent.
    env.unwrapped.heaps = np.array([0, 3, 0])
    assert env.step(7)[1:3] == (1, True)


@pytest.mark.parametrize("name", SETTINGS)
def test_an_example_is_short_and_uses_public_names_only(name):
    source = (EXAMPLES / f"{name}.py").read_text()
    assert len((source + (EXAMPLES / f"{name}.gin").read_text()).splitlines()) <= 60
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("munchausen"):
            public = getattr(munchausen, node.module.removeprefix("munchausen.")).__all__
            assert {alias.name for alias in node.names} <= {*public}


@pytest.mark.parametrize("name", SETTINGS)
def test_an_example_resumes_exactly(name, tmp_path, monkeypatch):
    arguments = EXAMPLES / f"{name}.gin", None if name == "nim" else "CartPole-v1"
    monkeypatch.setattr(GymnasiumBackend, "reseed_period", 5)  # So that the environments' logs differ in length.
    train(*arguments, tmp_path / "unbroken", SETTINGS[name])
    interrupt_at(monkeypatch, [68])  # The hook's first call is still under way.
    with pytest.raises(KeyboardInterrupt):
        train(*arguments, tmp_path / "broken", SETTINGS[name])
    train(*arguments, tmp_path / "broken", SETTINGS[name])
    assert result(tmp_path / "broken") == result(tmp_path / "unbroken")
    if name == "hl_gauss":  # An instance with other values gives way to the stored ones.
        head = load(name).HlGauss
        np.testing.assert_equal(
            *(munchausen.load(tmp_path / "broken", network=each).q_values([0] * 4) for each in (head, head()))
        )


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "env", "metric"),
    [
        ("mico", "CartPole-v1", "mico_loss"),
        ("redo", "CartPole-v1", "dormant_share"),
        ("hl_gauss", "CartPole-v1", "clipped_targets"),
        ("nim", "nim:Nim-v0", "loss"),
    ],
)
def test_an_example_goes_through_a_sweep_to_a_report(name, env, metric, workdir):
    shutil.copytree(EXAMPLES, workdir, dirs_exist_ok=True)
    sweep = munchausen.sweep(f"dqn,{name}.gin", env, base_dir="sweep", gin_bindings=bindings(SETTINGS[name]))
    assert not sweep.failures
    assert munchausen.report(sweep).agents == ["dqn", name]
    assert (name, metric) in {
        (row["agent"], row["metric"]) for row in json.loads(Path("report.json").read_text())["metrics"]
    }
