"""What a user with a task of their own relies on: the best weights, diagnoses, common spaces, and batches."""

import json

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import munchausen
from munchausen.cli.main import main
from munchausen.errors import InputError
from munchausen.runs.diagnosis import lapse, learning_faults
from munchausen.storage.weights import Weights
from tests.helpers import TINY, train


class Bandit(gymnasium.Env):
    """Episodes of one step, whose reward is a function of the action and of the episodes so far."""

    observation_space = spaces.Box(-1, 1, (2,), np.float32)

    def __init__(self, reward, action_space=None, ends=True):
        self.reward = reward
        self.action_space = action_space or spaces.Discrete(2)
        self.ends = ends

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps = 0 if seed is not None else self.steps
        return np.float32(self.np_random.uniform(-1, 1, 2)), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.steps += 1
        reward = self.reward(action, self.steps)
        info = {
            "is_success": np.bool_(reward > 0),
            "api_key": 987_654_321,
            "note": "text",
            "gone": np.nan,
            "steps": np.array([self.steps]),
        }
        return np.zeros(2, np.float32), reward, self.ends, False, info


def peaking():
    """Each of 4 environments earns most in its steps 51 to 100, which are the second iteration."""
    return Bandit(lambda action, steps: 1.0 + (50 < steps <= 100))


def test_the_best_weights_are_kept_across_a_resume_and_scored_afresh(tmp_path, capsys):
    at_best = munchausen.export(train("dqn", peaking, tmp_path / "run"), tmp_path / "then.safetensors")
    run = train("dqn", peaking, tmp_path / "run", {"Runner.num_iterations": 4})
    assert [row["train_average_return"] for row in run.metrics] == [1, 2, 1, 1]
    main(["export", str(run.directory), str(tmp_path / "best.safetensors"), "--best"])
    assert (tmp_path / "best.safetensors").read_bytes() == at_best.read_bytes()
    assert Weights.read(run.directory).description["steps"] == 800
    q_values = [munchausen.load(*each[:1], best=each[1]).q_values([0, 0]) for each in ((run, True), (at_best, False))]
    np.testing.assert_array_equal(*q_values)
    assert munchausen.evaluate(run, best=True, env=peaking, episodes=3).returns == [1, 1, 1]

    with pytest.raises(InputError, match="Only a run's directory has best"):
        munchausen.load(at_best, best=True)
    with pytest.raises(InputError, match="a run's own weights"):
        munchausen.export(run, run.directory / "best.safetensors")
    (run.directory / "best.safetensors").unlink()
    with pytest.raises(InputError, match="has no best weights"):
        munchausen.load(run, best=True)


def test_training_returns_never_replace_the_best_evaluated_weights(tmp_path):
    train("dqn", peaking, tmp_path, {"Runner.num_iterations": 1, "Runner.evaluation_episodes": 1})
    train("dqn", peaking, tmp_path)
    assert Weights.read(tmp_path, best=True).description["steps"] == 200


def test_a_callback_stops_the_run_which_can_go_on(tmp_path):
    def stop(row, policy):
        assert policy.act([0.0, 0.0]) in (0, 1)
        raise munchausen.StopRun

    assert len(train("dqn", peaking, tmp_path / "stopped", callbacks=stop).metrics) == 1
    runs = [train("dqn", peaking, tmp_path / name) for name in ("stopped", "unbroken")]
    assert len({(run.directory / "weights.safetensors").read_bytes() for run in runs}) == 1


def test_numbers_in_the_last_info_become_metrics(tmp_path):
    def late():
        return Bandit(lambda action, steps: float(steps > 40))

    row = train("dqn", late, tmp_path, {"Runner.evaluation_episodes": 3}).metrics[0]
    infos = {name: value for name, value in row.items() if "info" in name}
    assert infos == {
        "train_info_is_success": 0.2,
        "train_info_steps": 25.5,
        "eval_info_is_success": 0.0,
        "eval_info_steps": 1.0,
    }
    assert json.loads((tmp_path / "metrics.jsonl").read_text().splitlines()[0]) == row


def test_a_run_says_once_that_it_has_seen_no_reward_and_no_end(tmp_path, capsys):
    train("dqn", lambda: Bandit(lambda *_: 0.0, ends=False), tmp_path / "idle")
    output = capsys.readouterr().out
    assert output.count("Every reward in the replay is 0") == output.count("No episode has ended") == 1
    train("dqn", peaking, tmp_path / "sound")
    output = capsys.readouterr().out
    assert not any(text in output for text in ("Every reward", "No episode", "mean Q-value", "far below"))


@pytest.mark.parametrize(("mean_q", "is_said"), [(99, False), (-20, False), (400, True), (-80, True)])
def test_values_beyond_any_return_are_named(mean_q, is_said):
    faults = dict(
        learning_faults({"steps": 9, "mean_q": mean_q}, np.float32([0, 1]), 0.99, None, length=9, episodes_end=True)
    )
    assert ("value" in faults) == is_said


@pytest.mark.parametrize(
    ("scores", "is_said"),
    [
        ([10, 500, 30], True),
        ([500, 499.5, 499], False),
        ([10, 500, 450], False),
        ([5, 5, 5], False),
        ([-9, -1, -8], True),
    ],
)
def test_an_evaluation_far_below_the_best_is_named(scores, is_said):
    note = lapse([{"steps": 100 * index, "eval_average_return": score} for index, score in enumerate(scores)])
    assert bool(note) == is_said
    assert not note or ("at step 100" in note and "--best" in note)


@pytest.mark.parametrize(
    ("space", "best"),
    [(spaces.MultiDiscrete([2, 3], np.int32, start=[0, -1]), [1, -1]), (spaces.MultiBinary([1, 3]), [[1, 0, 1]])],
    ids=["MultiDiscrete", "MultiBinary"],
)
def test_several_choices_at_once_are_learnt_collected_and_cloned(space, best, tmp_path):
    def env():
        return Bandit(lambda action, _: float(np.array_equal(action, best)), space)

    run = train("dqn", env, tmp_path / "run", {"Runner.training_steps": 400, "Agent.epsilon_train": 1.0})
    policy = munchausen.load(munchausen.export(run, tmp_path / "agent.safetensors"))
    assert space.contains(policy.act([0.0, 0.0]))
    assert policy.predict(np.zeros((3, 2))).tolist() == [best] * 3
    data = munchausen.collect(lambda observation: best, env, steps=40, out=tmp_path / "data")
    short = ["OfflineRunner.num_iterations = 1", "OfflineRunner.training_steps = 50"]
    clone = munchausen.train_offline("bc", data, env=env, base_dir=tmp_path / "bc", gin_bindings=short)
    assert clone.metrics[0]["eval_average_return"] == 1


def test_too_many_combinations_are_refused_at_once(tmp_path):
    with pytest.raises(InputError, match=r"1,125,899,906,842,624 combinations.*at most 1,024"):
        train("dqn", lambda: Bandit(None, spaces.MultiBinary(50)), tmp_path)


@pytest.mark.parametrize("kind", [dict, tuple])
def test_text_is_left_out_of_observations(kind, tmp_path, capsys):
    def env():
        inner = gymnasium.make("CartPole-v1")
        parts = {"mission": spaces.Text(9), "pole": inner.observation_space}
        space = spaces.Dict(parts) if kind is dict else spaces.Tuple(parts.values())
        return gymnasium.wrappers.TransformObservation(
            inner, lambda seen: {"mission": "balance", "pole": seen} if kind is dict else ("balance", seen), space
        )

    policy = munchausen.load(train("dqn", env, tmp_path))
    assert f"as text: {'mission' if kind is dict else '0'!r}" in capsys.readouterr().out
    observation = env().reset(seed=0)[0]
    assert policy.predict([observation] * 2).tolist() == [policy.act(observation)] * 2
    assert policy.q_values([observation] * 3).shape == (3, 2)
    poles = np.random.default_rng(0).normal(size=(2, 4))
    by_part = {"pole": poles} if kind is dict else (("balance",) * 2, poles)
    one_by_one = [policy.q_values({"pole": pole} if kind is dict else ("balance", pole)) for pole in poles]
    np.testing.assert_allclose(policy.q_values(by_part), one_by_one, atol=1e-5)


@pytest.mark.parametrize("agent", ["c51", "qr_dqn", "iqn"])
def test_a_batch_gives_what_single_observations_give(agent, tmp_path):
    policy = munchausen.load(train(agent, "munchausen/Inventory-v0", tmp_path, {"Runner.num_iterations": 1}))
    observations = np.random.default_rng(0).uniform(0, 500, (1_030, 4))
    q = policy.q_values(observations)
    assert policy.predict(observations).tolist() == q.argmax(1).tolist()
    for row in (0, 7, 1_029):
        np.testing.assert_allclose(policy.q_values(observations[row]), q[row], rtol=1e-4, atol=0.1)
        assert policy.act(observations[row]) == q[row].argmax()

    returns, probabilities = policy.distribution(observations[0])
    assert (np.diff(returns) >= 0).all()
    np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-5)
    means = (returns * probabilities).sum(-1)
    np.testing.assert_allclose(means, q[0], atol=abs(q[0]).max() * (0.5 if agent == "iqn" else 1e-4))
    assert policy.distribution(observations[:3]).returns.shape == (3, *returns.shape)


def test_a_batch_keeps_to_masks_and_a_scalar_agent_has_no_distribution(tmp_path):
    policy = munchausen.load(train("dqn", "Taxi-v4", tmp_path, {"Runner.num_iterations": 1}))
    assert policy.predict([3, 4, 5], np.eye(6)[[2, 0, 5]]).tolist() == [2, 0, 5]
    assert policy.q_values([3, 4, 5]).shape == (3, 6)
    for call, cause in [
        (lambda: policy.predict([3, 4]), "under action masks"),
        (lambda: policy.predict([3, 4], np.ones((3, 6))), "2 observation.* and 3 action mask"),
        (lambda: policy.predict(3), "must be a list or an array"),
        (lambda: policy.distribution(3), "Scalar, predicts no distribution"),
    ]:
        with pytest.raises(InputError, match=cause):
            call()


def test_an_agent_that_stacks_frames_takes_a_batch_of_stacks(tmp_path):
    policy = munchausen.load(train("dqn", "MinAtar/Breakout-v1", tmp_path, TINY, {"Agent.stack_size": 2}))
    stacks = np.random.default_rng(0).random((3, 2, 10, 10, 4)) < 0.3
    q = policy.q_values(stacks)
    assert policy.predict(stacks).tolist() == q.argmax(1).tolist()
    policy.act(stacks[1, 0])
    np.testing.assert_allclose(policy.q_values(stacks[1, 1]), q[1], atol=1e-6)
    with pytest.raises(InputError, match="sees 2 frames at a time"):
        policy.predict(stacks[:, 0])
