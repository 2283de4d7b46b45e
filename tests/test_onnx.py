"""onnxruntime alone gives the actions and the Q-values that a loaded policy does."""

import json

import gymnasium
import jax
import numpy as np
import onnxruntime
import pandas as pd
import pytest

import munchausen
from munchausen.agents import Policy
from munchausen.agents.onnx import to_onnx
from munchausen.config import catalog
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_online
from munchausen.errors import InputError
from munchausen.spec import MASK, SEEN
from munchausen.storage.trees import named_leaves
from tests.offline import tasks

SUPPORT = ("Categorical.vmin = -10", "Categorical.vmax = 10")


def untrained(agent, env, *bindings):
    with isolated():
        resolved = resolve_online(agent, env, bindings=bindings)
        actor = resolved.experiment.agent.learner(resolved.environment.probe().spec).actor.deterministic()
    rng = np.random.default_rng(0)

    def drawn(leaf):
        return np.float32(rng.normal(0, np.prod(leaf.shape[:-1]) ** -0.5, leaf.shape))

    return Policy(actor, jax.tree.map(drawn, actor.param_shapes()))


def assert_same(policy, count=7):
    spec = policy.actor.spec
    size = policy.actor.network.stack_size
    rng = np.random.default_rng(0)

    def drawn(field):
        low, high = np.clip(field.bounds, -3, 255)
        shape = (count, *[size] * (size > 1), *field.shape)
        return rng.uniform(low, high + (field.dtype[0] != "f") * 0.99, shape).astype(field.dtype.replace("bool", "u1"))

    fields = spec.seen(spec.observation)
    seen = jax.tree.map(lambda field: drawn(field).astype(field.dtype), fields)
    masks = rng.random((count, spec.num_actions)) < 0.6 if spec.masked else None
    inputs = named_leaves({SEEN: seen} | ({MASK: masks} if spec.masked else {}))
    found = onnxruntime.InferenceSession(to_onnx(policy).SerializeToString()).run(None, inputs)
    np.testing.assert_allclose(found[0], policy.predict(seen, masks), atol=1e-5)
    if hasattr(policy.actor, "q_values"):
        np.testing.assert_allclose(found[1], policy.q_values(seen), rtol=1e-3, atol=1e-4)
    else:
        assert len(found) == 1


def in_two_parts():
    env = gymnasium.make("CartPole-v1")
    space = gymnasium.spaces.Dict(cart=gymnasium.spaces.Box(-5, 5, (2,)), side=gymnasium.spaces.Discrete(2))
    return gymnasium.wrappers.TransformObservation(env, lambda x: {"cart": x[:2], "side": int(x[2] > 0)}, space)


@pytest.mark.parametrize(("agent", "env"), [("c51", "Taxi-v4"), ("sac", "Pendulum-v1")])
@pytest.mark.costly
def test_the_same_actions(agent, env):
    assert_same(untrained(agent, env, *SUPPORT))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("agent", "env"),
    [
        *((name, "CartPole-v1") for name in catalog.files("train") if name not in ("sac", "recurrent_pqn", "quick")),
        *((name, "ALE/Pong-v5") for name in ("dqn", "rainbow", "m_iqn", "pqn", "btr", "bbf", "quick")),
        ("dqn", "MinAtar/Breakout-v1"),
        ("dqn", in_two_parts),
        ("rebrac", "Pendulum-v1"),
    ],
)
def test_every_agent_without_memory(agent, env):
    assert_same(untrained(agent, env, *SUPPORT))


@pytest.mark.costly
def test_a_table_s_scaling_and_texts_are_inside(tmp_path):
    rng = np.random.default_rng(0)
    log = pd.DataFrame({"price": rng.normal(5_000, 100, 200), "region": rng.choice(["north", "south"], 200)})
    log = log.assign(action=np.where(log.price > 5_000, "hold", "buy"), reward=1.0)
    run = tasks.train(
        "bc", log, tmp_path / "run", tasks.MLP, {"OfflineRunner.training_steps": 100, "Bc.learning_rate": 0.03}
    )
    (tmp_path / "mine.onnx").write_text("mine")
    with pytest.raises(InputError, match="did not write"):
        munchausen.export(run, tmp_path / "mine.onnx")
    for _ in range(2):  # An earlier export is replaced.
        session = onnxruntime.InferenceSession(munchausen.export(run, tmp_path / "policy.onnx"))

    facts = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    assert facts["columns"] == ["price", "region"]
    observations = np.float32([log.price, log.region.map(facts["categories"]["region"].index)]).T
    (actions,) = session.run(["action"], {"observation": observations})
    assert actions.tolist() == munchausen.load(run).predict(log).tolist()
    assert (actions == log.action).mean() > 0.9


def test_an_agent_with_memory_is_refused():
    with pytest.raises(InputError, match="remembers its episode"):
        to_onnx(untrained("recurrent_pqn", "CartPole-v1"))
