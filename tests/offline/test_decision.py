"""The Decision Transformer: causality, its windows, acting, and the paper's objective."""

import functools
import shutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import munchausen
from munchausen.agents import Clock, LearnerState, TimeStep
from munchausen.errors import InputError
from munchausen.networks.transformer import Dropout
from munchausen.transformers.decision import DecisionPolicy
from munchausen.transformers.decision.objective import cluster
from munchausen.transformers.decision.windows import Windows
from tests.helpers import result
from tests.offline import tasks

CONTEXT = 4
RECIPES = {
    "continuous": (None, {}),
    "discrete": (3, {"DecisionTransformer.positions": "window", "DecisionTransformer.embedding": "tanh"}),
}


@functools.cache
def model(recipe):
    """Weights far from their start, so that every input matters."""
    actions, more = RECIPES[recipe]
    made, sizes = tasks.episodes([7, 2, 5], actions=actions), {"Transformer.num_layers": 2, "Transformer.num_heads": 2}
    more |= {
        "DecisionTransformer.context": CONTEXT,
        "DecisionTransformer.stack_size": 2,
        "OfflineRunner.held_out_share": 0,
    }
    loop, rng = tasks.loop("dt", made, tasks.DT, sizes, more), np.random.default_rng(0)
    learner = loop.learner
    params = jax.tree.map(lambda leaf: jnp.asarray(rng.normal(0, 0.4, leaf.shape)), learner.actor.param_shapes())

    @jax.jit
    def predict(windows):
        network = learner.actor.network.bind({"params": params})
        return network.predict(windows.tokens(network), windows.first_timestep, Dropout())

    return made, loop, params, predict


@pytest.mark.parametrize("recipe", RECIPES)
@given(step=st.integers(0, CONTEXT - 1), seed=st.integers(0, 100))
@settings(max_examples=15)
def test_neither_the_future_nor_its_own_action_affects_a_prediction(recipe, step, seed):
    _, loop, _, predict = model(recipe)
    windows = jax.tree.map(np.array, Windows.of(tasks.steps(loop, [seed % 4])))
    before = np.array(predict(windows))  # This waits for the prediction, which reads the arrays that change below.
    rng = np.random.default_rng(seed)
    windows.returns[:, step + 1 :], windows.stacks[step + 1 :] = rng.normal(size=2) * 100
    windows.actions[:, step:] = (windows.actions[:, step:] + 1) % 3
    after = predict(windows)
    np.testing.assert_array_equal(after[:, : step + 1], before[:, : step + 1])
    assert step == CONTEXT - 1 or not np.allclose(after[:, step + 1], before[:, step + 1])
    windows.returns[:, step] += 5
    assert not np.allclose(predict(windows)[:, step], before[:, step])


@pytest.mark.parametrize("recipe", RECIPES)
def test_padding_affects_neither_the_loss_nor_its_gradient(recipe):
    _, loop, params, _ = model(recipe)
    windows = jax.tree.map(np.array, Windows.of(tasks.steps(loop, loop.replay.rows)))
    loss = jax.jit(
        jax.value_and_grad(
            lambda own, each: loop.learner.loss(
                LearnerState({"policy": own}), each, Dropout(), jax.random.key(0), with_extra=False
            )[0]
        )
    )
    before, padding = jax.device_get(loss(params, windows)), ~windows.is_step
    windows.returns[padding], windows.stacks[padding.ravel()], windows.actions[padding] = 77, -9, 1
    assert padding.any()
    jax.tree.map(np.testing.assert_array_equal, loss(params, windows), before)


def test_windows_stay_in_their_episode_with_its_returns_to_go():
    made, loop, _, _ = model("continuous")
    windows = jax.device_get(Windows.of(tasks.steps(loop, loop.replay.rows)))
    starts = [(episode, time) for episode in made for time in range(len(episode["rewards"]))]
    for row, (episode, time) in zip(range(len(loop.replay.rows)), starts, strict=True):
        returns, real = np.cumsum(episode["rewards"][::-1])[::-1][time : time + CONTEXT], windows.is_step[row]
        assert (windows.returns[row, real].tolist(), windows.first_timestep[row]) == (returns.tolist(), time)
        np.testing.assert_array_equal(windows.actions[row, real], episode["actions"][time : time + CONTEXT])


@pytest.mark.parametrize("recipe", RECIPES)
def test_acting_sees_what_training_does_across_episodes_and_a_sliding_window(recipe):
    made, loop, params, predict = model(recipe)
    actor = loop.learner.actor
    memory, act = actor.initial_memory(1), jax.jit(functools.partial(actor.act, training=False))
    for episode, start in zip(made, (0, 8, 11), strict=True):
        memory = memory._replace(target_return=episode["rewards"].sum(keepdims=True))
        rewards = np.append(99, episode["rewards"])
        for time, logged in enumerate(episode["actions"]):
            timestep = TimeStep(episode["observations"][time][None], rewards[time][None], np.array([time == 0]))
            (action,), memory = act(params, memory, timestep, Clock(), jax.random.key(0))
            memory, first = actor.record_action(memory, logged[None]), max(time - CONTEXT + 1, 0)
            expected = predict(Windows.of(tasks.steps(loop, [start + first])))[0, time - first]
            np.testing.assert_allclose(action, expected.argmax() if recipe == "discrete" else expected, atol=1e-5)


def test_a_loaded_policy_keeps_its_context_and_needs_its_rewards():
    _, loop, params, _ = model("continuous")
    policy, observation = DecisionPolicy(loop.learner.actor, params), np.full(3, 0.5)

    def play(target, reward):
        policy.reset(target)
        return np.array([policy.act(observation), policy.act(observation, reward)])

    first = play(2, 1)
    np.testing.assert_array_equal(play(None, 1), first)
    assert (play(2, 0) == first).all(1).tolist() == [True, False]
    assert not np.allclose(play(-3, 1)[0], first[0])
    with pytest.raises(InputError, match="needs each reward"):
        policy.act(observation)


def test_dropout_keeps_the_mean_and_its_masks_are_unrelated():
    dropout = Dropout(jax.random.key(0))
    first, second = (np.asarray(dropout(jnp.ones((300, 256)), 0.2)) for _ in range(2))
    assert ((first == 0).mean(), first.mean()) == pytest.approx((0.2, 1), abs=0.01)
    for other in (second, np.roll(first, 1, 0), np.roll(first, 1, 1)):
        assert abs(np.corrcoef(first.ravel(), other.ravel())[0, 1]) < 0.015


def test_k_means_ends_with_each_centre_at_the_mean_direction_of_its_words():
    words = np.random.default_rng(0).normal(size=(30, 3)) * np.arange(1, 31)[:, None]
    centres, directions = (
        np.asarray(cluster(words, 4, jax.random.key(0))),
        words / np.linalg.norm(words, axis=1)[:, None],
    )
    sums = np.eye(4)[(directions @ centres.T).argmax(1)].T @ directions
    np.testing.assert_allclose(centres, sums / np.linalg.norm(sums, axis=1)[:, None], atol=1e-5)


def from_language(language_model, **more):
    given = {"source": str(language_model.directory), "decay_updates": 6} | more
    return {"DecisionTransformer.context": 3} | {f"Pretrained.{name}": value for name, value in given.items()}


@pytest.mark.slow
def test_the_extra_terms_end_on_schedule_and_a_resume_crosses_that_end(language_model, text, reach, tmp_path, capsys):
    start, longer = from_language(language_model, text=str(text)), {"OfflineRunner.num_iterations": 3}
    rows = tasks.train("dt_chibit", reach, tmp_path / "whole", start, longer).metrics
    assert "Loss: actions + 0.1 × similarity + 0.2 × language, until update 6." in capsys.readouterr().out
    assert [{"similarity_loss", "language_loss"} <= row.keys() for row in rows] == [True, True, False]
    assert rows[0]["language_loss"] < np.log(256) / 2  # It has kept what it knew.
    tasks.train("dt_chibit", reach, tmp_path / "parts", start, {"OfflineRunner.num_iterations": 1})
    munchausen.train_offline(base_dir=tmp_path / "parts", gin_bindings=longer)
    assert result(tmp_path / "parts") == result(tmp_path / "whole")
    assert "words" not in munchausen.load(tmp_path / "whole").params


@pytest.mark.costly
def test_a_run_goes_on_from_another_folder_and_a_moved_start_but_not_with_another_first_target(
    language_model, reach, workdir, monkeypatch
):
    shutil.copytree(language_model, "runs/chibit")
    run = tasks.train(
        "dt_chibit", reach, workdir / "run", {"DecisionTransformer.context": 3, "Pretrained.decay_updates": 6}
    )
    monkeypatch.chdir(run)
    for more in ({}, {"Pretrained.source": language_model.directory}):
        assert munchausen.train_offline(base_dir=run, gin_bindings=more).metrics == run.metrics
    with pytest.raises(InputError, match="the first target return: the best -> 3"):
        munchausen.train_offline(base_dir=run, gin_bindings="DecisionTransformer.target_returns = 3")


@pytest.mark.costly
def test_the_objective_is_the_weighted_sum_and_costs_nothing_afterwards(language_model, text, reach):
    loop = tasks.loop("dt_chibit", reach, from_language(language_model, text=str(text), decay_updates=5_000))
    learner, state = loop.learner, loop.init(0).learner
    batch = tasks.steps(loop, range(4))
    objective = jax.jit(
        lambda state: learner.loss(
            state, Windows.of(batch), Dropout(), jax.random.key(0), with_extra=True, text=batch.extras["text"]
        )
    )
    for updates, share in {0: 0.9933, 2_500: 0.5, 4_999: 0.0067}.items():
        total, terms = objective(state._replace(updates=updates))
        extra = 0.1 * terms["similarity_loss"] + 0.2 * terms["language_loss"]
        assert total == pytest.approx(float(terms["loss"] + share * extra), abs=1e-4)

    def mentions_words(updates):
        traced = loop.trace(updates)
        return any("256x" in line for line in traced.lower().as_text().splitlines() if "dot_general" in line)

    assert (mentions_words(4_999), mentions_words(5_000)) == (True, False)


@pytest.mark.parametrize(
    ("binding", "blocks", "positions", "terms"),
    [
        ({}, True, True, {"centres", "language"}),
        ({"reuse_positions": False}, True, False, {"centres", "language"}),
        ({"similarity_weight": 0}, True, True, {"language"}),
        ({"language_weight": 0}, True, True, {"centres"}),
        ({"random_weights": True, "text": None}, False, False, set()),
    ],
)
@pytest.mark.slow
def test_each_part_of_the_start_is_one_binding(binding, blocks, positions, terms, language_model, text, reach):
    loop = tasks.loop("dt_chibit", reach, from_language(language_model, **{"text": str(text)} | binding))
    state, lent = loop.init(0).learner, loop.runner.agent.transformer.model.params
    for name, is_lent in {"transformer": blocks, "positions": positions}.items():
        assert jax.tree.all(jax.tree.map(np.array_equal, state.params["policy"][name], lent[name])) == is_lent
    assert {*state.params, *state.variables} & {"centres", "language"} == terms


def test_frozen_blocks_stay_and_a_short_position_table_repeats_without_its_first_rows(language_model, reach):
    loop = tasks.loop("dt_chibit", reach, from_language(language_model, frozen=True, similarity_weight=0))
    state = loop.advance(loop.init(0), until=4)
    params, lent = state.learner.params["policy"], loop.runner.agent.transformer.model.params
    jax.tree.map(np.testing.assert_array_equal, params["transformer"], lent["transformer"])
    assert not np.array_equal(params["positions"], lent["positions"])
    rows = loop.learner.actor.network.bind({"params": params})._position(jnp.arange(12))
    np.testing.assert_array_equal(rows, np.asarray(params["positions"])[[0, 1, 2, 3, 4, 5, 2, 3, 4, 5, 2, 3]])


def test_attention_maps_are_causal_and_sum_to_one():
    _, loop, params, _ = model("continuous")
    ((maps,),) = (
        each.values() for each in loop.learner.attachments(LearnerState({"policy": params}), loop.replay).values()
    )
    assert maps.shape == (2, 3 * CONTEXT, 3 * CONTEXT)
    assert not np.triu(maps, 1).any()
    np.testing.assert_allclose(maps.sum(-1), 1, 1e-5)
