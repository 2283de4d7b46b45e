"""A policy answers in the data's own actions, and keeps to its masks."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import munchausen
from munchausen.errors import InputError
from munchausen.offline import Bc, Dataset, OfflineExperiment, OfflineRunner
from tests.offline import tasks
from tests.offline.tasks import MLP


def log(actions, **more):
    count = len(actions)
    observations = np.random.default_rng(0).random((count, 4), np.float32)
    flags = np.arange(count) % 4 == 3
    return {"observations": observations, "actions": actions, "rewards": -np.ones(count), "terminals": flags} | more


def split(source, **settings):
    dataset = Dataset(source, **settings)
    return OfflineExperiment(OfflineRunner(agent=Bc()), dataset).split(dataset.open(), None)


@given(st.lists(st.integers(-3, 3) | st.integers(-(10**9), 10**9), min_size=1, max_size=12))
def test_the_policys_actions_are_exactly_the_logged_codes(actions):
    fitted = split(log(actions))
    assert list(fitted.spec.codes) == sorted(set(actions))
    assert fitted.spec.to_environment(fitted.actions[fitted.episodes.step_rows()]) == actions


def test_a_continuous_action_keeps_the_one_sign_that_it_was_logged_with():
    throttle, steering = np.linspace(0.25, 0.75, 8), np.linspace(-0.5, 0.5, 8)
    ends = np.float32([[-1, -1], [1, 1]])
    np.testing.assert_allclose(split(log(np.stack([throttle, steering], 1))).spec.from_unit(ends)[:, 0], [0.25, 0.75])
    np.testing.assert_allclose(split(log(np.stack([steering, steering], 1))).spec.from_unit(ends), ends)


@pytest.mark.parametrize(
    ("agent", "codes", "settings"),
    [("dqn", [101, 205, 330], {}), ("dqn", [(0, 1), (2, 0)], {}), ("bc", [0.1, 0.25], {"Dataset.actions": "discrete"})],
)
def test_a_loaded_policy_answers_in_the_logged_codes(agent, codes, settings, tmp_path):
    data = log(np.array(codes * 4))
    policy = munchausen.load(tasks.train(agent, data, tmp_path / "run", MLP, settings))
    assert {policy.act(observation) for observation in data["observations"]} <= set(codes)


@pytest.mark.parametrize("actions", [np.float32([16, 25, 18, 20]), np.array([[16, 3], [25, 4], [18, 3], [20, 5]])])
def test_whole_numbers_are_what_the_agent_or_the_user_says_and_are_never_guessed(actions):
    def spec(agent, *layers):
        return tasks.loop(agent, log(actions), *layers).learner.actor.spec

    assert np.array_equal(spec("td3_bc").continuous.bounds, np.reshape([actions.min(0), actions.max(0)], (2, -1)))
    assert (spec("dqn").continuous, spec("dqn").num_actions) == (None, 4)
    for agent in ("bc", "cql", "dt"):
        with pytest.raises(InputError, match=r"codes or amounts\. Bind Dataset\.actions"):
            spec(agent)
    assert spec("cql", {"Dataset.actions": "continuous"}).continuous
    assert spec("cql", {"Dataset.actions": "discrete"}).num_actions == 4


def test_a_list_of_codes_is_kept_in_its_order_and_those_never_logged_are_named():
    fitted = split(log([5, 3, 5]), actions=[5, 4, 3])
    assert fitted.actions[:3].tolist() == [0, 2, 0]
    assert "The data never has 4" in fitted.notes[-1]


@pytest.mark.parametrize(
    ("agent", "actions", "bindings", "cause"),
    [
        ("bc", [1, 2], {"Dataset.actions": [1, 3]}, "Dataset.actions are 1, 3, but the data has 2 at step 1"),
        ("bc", [1, 2], {"Dataset.actions": [1, 2, 1]}, "distinct codes"),
        ("dqn", [0.5, 1.0], {}, "needs discrete actions, and the data's have fractions"),
        ("td3_bc", [1, 2], {"Dataset.actions": "discrete"}, "needs continuous actions"),
        ("bc", [0, 1], {"Dataset.actions": "continuous", "Environment.id": "CartPole-v1"}, "does not fit CartPole-v1"),
    ],
)
def test_actions_that_contradict_their_kind_are_refused(agent, actions, bindings, cause):
    with pytest.raises(InputError, match=cause):
        tasks.loop(agent, log(actions), bindings)


def test_declared_actions_that_were_never_logged_remain_only_where_there_is_an_environment(tmp_path):
    data = munchausen.collect(lambda _: 1, "CartPole-v1", steps=30, out=tmp_path / "data")
    evaluated = tasks.loop("dqn", data)
    assert list(evaluated.learner.actor.spec.codes) == [0, 1]
    assert "The data never has 0" in tasks.said(evaluated)
    assert list(tasks.loop("dqn", data, {"Dataset.use_environment": False}).learner.actor.spec.codes) == [1]


ACTIONS = np.array([0, 2, 1, 1, 2, 0, 0, 1])
LEGAL = np.eye(3, dtype=np.int8)[ACTIONS]
SEEN = log(ACTIONS)["observations"]


@pytest.mark.parametrize(
    "more",
    [
        {"action_masks": LEGAL},
        {"infos/action_mask": LEGAL},
        {"infos": {"action_mask": LEGAL}},
        {"infos": [{"action_mask": row} for row in LEGAL]},
        {"observations": {"obs": SEEN, "mask": LEGAL}},
        {"observations": {"observations": SEEN, "action_mask": np.float32(LEGAL)}},
    ],
)
def test_masks_are_found_under_each_librarys_keys(more):
    fitted = split(log(ACTIONS, **more))
    rows = fitted.episodes.step_rows()
    assert fitted.spec.masked
    np.testing.assert_array_equal(fitted.observations["action_mask"][rows], LEGAL)
    np.testing.assert_array_equal(fitted.observations["observation"][rows], SEEN)


def test_a_mask_that_a_step_returned_goes_with_the_next_observation():
    fitted = split(log(ACTIONS, infos={"action_mask": np.roll(LEGAL, -1, 0)}))
    expected = np.where((np.arange(8) % 4 == 0)[:, None], 1, LEGAL)
    np.testing.assert_array_equal(fitted.observations["action_mask"][fitted.episodes.step_rows()], expected)


def test_a_time_out_is_bootstrapped_only_if_its_last_mask_is_known():
    (episode,) = tasks.episodes([3], actions=2)
    for rows, is_known in ((3, False), (4, True)):
        assert split([episode | {"action_mask": np.ones((rows, 2))}]).episodes.has_final.tolist() == [is_known]


def test_a_logged_action_that_its_mask_forbids_is_still_learnt_from():
    fitted = split(log(ACTIONS, action_mask=np.tile([1, 1, 0], (8, 1))))
    np.testing.assert_array_equal(fitted.observations["action_mask"][fitted.episodes.step_rows(), 2], ACTIONS == 2)
    assert "2 logged action(s) go against their masks" in fitted.notes[-1]


def test_a_policy_keeps_to_the_masks_and_a_resume_notices_other_ones(tmp_path):
    data = log(ACTIONS, action_mask=LEGAL)
    policy = munchausen.load(tasks.train("bc", data, tmp_path / "run", MLP))
    assert [policy.act(SEEN[0], action_mask=mask) for mask in np.eye(3)] == [0, 1, 2]
    with pytest.raises(InputError, match="the action masks"):
        tasks.train("bc", data | {"action_mask": np.ones((8, 3))}, tmp_path / "run", MLP)


def test_an_environments_masks_apply_although_the_data_has_none():
    data = log(ACTIONS) | {"observations": np.arange(8)}
    loop = tasks.loop("bc", data, {"Environment.id": "Taxi-v4"})
    assert loop.learner.actor.spec.masked
    assert loop.experiment.environment.probe().spec.masked
