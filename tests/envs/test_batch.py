import gymnasium
import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from munchausen.envs import EnvBatch, Environment
from munchausen.errors import InputError
from munchausen.spec import Field, Spec
from tests import probes


def play(envs, steps, seed):
    actions = np.random.default_rng(seed).integers(envs.spec.num_actions, size=(steps, envs.count), dtype=np.int32)
    return [envs.step(row) for row in actions]


def started(environment, count=3, max_steps=None):
    envs = EnvBatch(environment, count, max_steps)
    envs.reset(np.random.default_rng(0))
    return envs


@pytest.mark.parametrize(
    ("name", "max_steps"),
    [
        ("CartPole-v1", 20),
        ("Acrobot-v1", 50),
        ("FrozenLake-v1", None),
        ("Blackjack-v1", None),
        *[(f"MinAtar/{game}-v1", 60) for game in ("Asterix", "Breakout", "Freeway", "Seaquest", "SpaceInvaders")],
        ("ALE/Breakout-v5", 170),
        ("ALE/Assault-v5", 90),
    ],
)
def test_a_restored_batch_has_the_same_future_and_a_bounded_log(name, max_steps):
    envs, copy = started(Environment(name), 3, max_steps), EnvBatch(Environment(name), 3, max_steps)
    envs.backend.reseed_period = copy.backend.reseed_period = period = 200 if name.startswith("ALE") else 7
    play(envs, 500, seed=1)
    state = jax.tree.map(np.array, envs.state())
    assert state["log"].shape[1] < period + (max_steps or 100)
    assert copy.restore(state)
    np.testing.assert_equal(play(copy, 250, seed=2), play(envs, 250, seed=2))


def test_an_environment_with_hidden_history_is_not_called_restored():
    envs = started(Environment(probes.Numbered))
    play(envs, 30, seed=1)
    assert not EnvBatch(Environment(probes.Numbered), 3).restore(envs.state())


def test_the_runners_limit_replaces_the_registered_one():
    for max_steps, length in [(None, 200), (30, 30), (260, 260)]:
        steps = play(started(Environment("MountainCar-v0"), 1, max_steps), 270, seed=0)
        first = next(step for step in steps if step.finished[0])
        assert (first.lengths[0], first.truncated[0], first.terminated[0]) == (length, True, False)


def test_only_atari_has_a_time_limit_that_nobody_set():
    assert not any(step.finished[0] for step in play(started(Environment(probes.Endless), 1), 27_001, seed=0))
    assert EnvBatch(Environment("ALE/Pong-v5"), 1).time_limit == 27_000


def test_an_observation_buffer_that_the_environment_reuses_is_copied():
    class Reusing(probes.Endless):
        def __init__(self):
            self.buffer = np.zeros(1, np.float32)

        def observe(self):
            self.buffer[0] = self.time
            return self.buffer

    step = play(started(Environment(Reusing), 1, 2), 2, seed=0)[-1]
    assert (step.successor.item(), step.observation.item()) == (2, 0)


def test_arguments_and_wrappers_apply():
    doubled = [lambda env: gymnasium.wrappers.TransformReward(env, lambda reward: 2 * reward)]
    envs = started(Environment("FrozenLake-v1", {"is_slippery": False, "desc": ["SG"]}, doubled), 1)
    step = envs.step(np.int32([2]))
    assert (step.reward[0], step.returns[0]) == (2, 1)


def test_a_function_that_returns_one_shared_environment_is_refused():
    shared = probes.Endless()
    with pytest.raises(InputError, match="a new one on each call"):
        EnvBatch(Environment(lambda: shared), 2)


@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"step": lambda self, action: ([0], 0, False, {})}, "step must return"),
        ({"reset": lambda self, **_: np.zeros(1)}, "reset must return"),
        ({"observe": lambda self: np.zeros(2)}, "has shape"),
        (
            {"observation_space": gymnasium.spaces.Discrete(3), "observe": lambda self: 7},
            "7, but .* 0 to 2",
        ),
        ({"observation_space": gymnasium.spaces.Dict({1: gymnasium.spaces.Discrete(3)})}, "must be strings"),
        ({"observation_space": gymnasium.spaces.Text(3)}, "no fixed size"),
        ({"observe": lambda self: np.float64([1.7e9 + self.time])}, "Subtract a fixed offset"),
        ({"respond": lambda self, action: (np.ones(2), False)}, "reward must be a single value"),
        ({"respond": lambda self, action: (1.0, [False, True])}, "terminated must be a single value"),
    ],
)
def test_an_environment_that_breaks_its_contract_is_named(members, cause):
    with pytest.raises(InputError, match=cause):
        Environment(type("Broken", (probes.Endless,), members)).probe()


@given(st.sampled_from(["bool", "uint8", "int8", "int16"]), st.integers(-300, 300), st.sampled_from([0, 0, 0.25]))
def test_an_observation_arrives_as_it_is_or_is_refused(dtype, whole, fraction):
    spec, value = Spec(Field((1,), dtype, 0, 1), 2), whole + fraction
    low, high = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if not fraction and low <= value <= high:
        assert spec.pack([[value]]).item() == value
    else:
        with pytest.raises(InputError, match=dtype):
            spec.pack([[value]])


def test_a_row_of_mixed_columns_is_an_observation():
    assert Spec(Field((2,), "float32", 0, 1), 2).pack([np.array([0.5, True], object)]).tolist() == [[0.5, 1]]


def test_a_fraction_is_refused_at_whichever_step_it_comes():
    members = {"observation_space": gymnasium.spaces.Discrete(9), "observe": lambda self: 0.5 * (self.time == 7)}
    envs = started(Environment(type("Late", (probes.Endless,), members)))
    play(envs, 6, seed=0)
    with pytest.raises(InputError, match=r"holds 0\.5"):
        play(envs, 1, seed=0)


@pytest.mark.parametrize("kind", [gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward])
def test_running_statistics_are_refused_by_name_unless_they_are_frozen(kind):
    for environment in (Environment("CartPole-v1", wrappers=[kind]), Environment(lambda: kind(probes.Endless()))):
        with pytest.raises(InputError, match=kind.__name__):
            environment.probe()

    def frozen():
        env = kind(probes.Endless())
        env.update_running_mean = False
        return env

    assert kind in Environment(frozen).probe().classes
