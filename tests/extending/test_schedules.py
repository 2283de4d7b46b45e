"""The rate, ε, β, n, γ and a term's weight follow schedules of the agent's steps."""

import dataclasses

import jax
import numpy as np
import optax
import pytest

import munchausen
from munchausen import runs
from munchausen.agents import Agent, Clock, Learner, create_optimizer
from munchausen.agents.optimizers import AdamW
from munchausen.envs import Environment
from munchausen.errors import InputError
from munchausen.networks import Mlp
from munchausen.replay import Prioritized, Window
from munchausen.schedules import Schedule
from munchausen.settings import Checked, Share, check_schedules
from tests.agents.test_learner import KEY, SMALL, SPEC, STEPS
from tests.extending.test_any_agent import Halve
from tests.helpers import bindings, result
from tests.offline import tasks
from tests.replay.test_ring import Script
from tests.replay.test_samplers import filled, frequencies


@dataclasses.dataclass(frozen=True)
class MeanQ:
    weight: object

    def __call__(self, passes, batch, key):
        return passes.online.q_values.mean(), {}


@pytest.mark.parametrize(
    "setting",
    [
        lambda value: {"gamma": value},
        lambda value: {"optimizer": create_optimizer("sgd", value)},
        lambda value: {"extra_losses": [MeanQ(value)]},
    ],
    ids=["gamma", "rate", "weight"],
)
def test_an_update_takes_the_value_that_the_schedule_has_at_its_step(setting):
    def updated(value):
        learner = Learner(dataclasses.replace(SMALL, **setting(value)), SPEC)
        return jax.jit(lambda clock: learner.update(learner.init(KEY), STEPS, clock, KEY)[0].params)(Clock(250, 3))

    scheduled = updated(optax.linear_schedule(0.1, 0.9, 1_000))
    jax.tree.map(lambda *pair: np.testing.assert_allclose(*pair, atol=1e-6), scheduled, updated(0.3))


@pytest.mark.parametrize(("step", "n"), [(0, 4), (40, 3), (10**9, 1)])
def test_n_cuts_each_sequence_and_chooses_its_next_state(step, n):
    window = Agent(update_horizon=optax.linear_schedule(4, 1, 100), stack_size=1).window()
    assert window.length == 4
    script = Script(1, 20, horizon=4)
    for _ in range(6):
        script.step([""])
    batch = script.ring.steps(np.array([0]), np.ones(1), window, Clock(step)).n_step_return(0.5)
    assert batch.reward.item() == sum(8 * (1 + k) * 0.5**k for k in range(n))
    assert (batch.discount.item(), batch.next_state.item()) == (0.5**n, 1 + n)


def test_a_window_can_hold_every_state_and_never_shows_another_episode():
    script = Script(1, 20, stack=2, horizon=3)
    for ending in ["", "T", "", "", ""]:
        script.step([ending])
    steps = script.ring.steps(np.array([0]), np.ones(1), Window(3, 2, states="all"), Clock())
    assert steps.state.tolist() == [[[0, 1], [1, 2], [1, 2]]]
    assert (steps.valid.tolist(), steps.terminated.tolist()) == ([[1, 1, 0]], [[0, 1, 0]])
    assert steps.reward.tolist() == [[8, 16, 0]]


def test_beta_and_epsilon():
    ring = filled(Prioritized(beta=optax.linear_schedule(0, 1, 100))).ring
    ring.set_priorities(np.arange(4), np.float32([1, 4, 9, 16]))
    assert frequencies(ring, step=30)[1] == pytest.approx({row: (row + 1) ** -0.3 for row in range(4)})
    agent = Agent(min_replay_history=10, epsilon_train=optax.linear_schedule(0.5, 0, 100))
    assert [agent.epsilon(step) for step in (9, 10, 50)] == pytest.approx([1, 0.45, 0.25])


def test_a_run_with_every_schedule_from_gin_resumes_exactly(tmp_path):
    ends = {
        "Agent.gamma": (0.9, 0.99),
        "Agent.update_horizon": (5, 1),
        "Agent.epsilon_train": (0.9, 0.1),
        "create_optimizer.learning_rate": (0.01, 0.001),
        "Prioritized.beta": (0.4, 1),
    }
    lines = ["Agent.sampler = @Prioritized()"]
    for index, (name, (first, last)) in enumerate(ends.items()):
        schedule = f"s{index}/optax.linear_schedule"
        lines += [f"{name} = @{schedule}()", f"{schedule}.init_value = {first}", f"{schedule}.end_value = {last}"]
    lines.append("optax.linear_schedule.transition_steps = 400")
    whole = munchausen.train("dqn", "CartPole-v1", base_dir=tmp_path / "whole", gin_bindings=bindings() + lines)
    assert [row["epsilon"] for row in whole.metrics] == pytest.approx([0.5, 0.1])
    short = bindings({"Runner.num_iterations": 1})
    munchausen.train("dqn", "CartPole-v1", base_dir=tmp_path / "parts", gin_bindings=short + lines)
    munchausen.train(base_dir=tmp_path / "parts", gin_bindings="Runner.num_iterations = 2")
    assert result(tmp_path / "parts") == result(whole)


@pytest.mark.parametrize(
    ("binding", "cause"),
    [
        ({"Agent.gamma": optax.linear_schedule(0.9, 1.5, 10)}, r"Agent.gamma must be .* at most 1.*reaches 1.5"),
        ({"Agent.update_horizon": optax.linear_schedule(3, 0, 10)}, r"update_horizon must be at least 1.*reaches 0"),
        ({"create_optimizer.learning_rate": lambda step: -1.0}, r"learning_rate must be .*reaches -1"),
        ("Agent.gamma = @optax.linear_schedule", r"Agent.gamma must be a number .* or a schedule"),
        ({"Agent.extra_losses": [MeanQ(optax.linear_schedule)]}, r"MeanQ.weight must be a number or a schedule"),
        ({"Agent.gamma": lambda step: 0.9 if step < 5 else 0.99}, r"Agent.gamma must be .* a schedule that JAX can"),
    ],
)
def test_a_bad_schedule_is_refused_by_name_before_anything_is_written(binding, cause, workdir):
    with pytest.raises(InputError, match=cause):
        munchausen.train("dqn", "CartPole-v1", gin_bindings=[*bindings(), binding])
    assert not [*workdir.iterdir()]


@pytest.mark.parametrize("steps", [7, 1_000, 30_000, 999_999])
def test_a_schedule_may_end_on_its_settings_limit_however_float32_rounds(steps):
    def to(last, first):
        return optax.linear_schedule(first, last, steps)

    check_schedules(Agent(update_horizon=to(1, 5), epsilon_train=to(0.0, 1.0), gamma=to(1.0, 0.9)))
    create_optimizer(learning_rate=to(0.0, 1e-3)).init(np.zeros(1))


def test_a_setting_of_ones_own_may_take_any_schedule():
    @dataclasses.dataclass(frozen=True)
    class Own(Checked):
        plain: float | Schedule
        share: Schedule | Share

    falling = optax.linear_schedule(1.0, -1.0, 10)
    check_schedules(Own(falling, 0.5))
    with pytest.raises(InputError, match=r"Own\.share must be at least 0"):
        check_schedules(Own(0.5, falling))


def test_a_hook_samples_under_a_schedule_for_n(tmp_path):
    parts = {"Agent.update_horizon": optax.linear_schedule(4, 1, 300), "Agent.hooks": [Halve(period=20)]}
    run = munchausen.train("dqn", "CartPole-v1", base_dir=tmp_path, gin_bindings=[*bindings(), parts])
    assert run.metrics[-1]["sampled"] == 5


def test_without_gin_another_schedule_is_a_change(tmp_path):
    def train(last):
        agent = Agent(torso=Mlp(()), stack_size=1, gamma=optax.linear_schedule(0.9, last, 10))
        runner = runs.Runner(num_envs=1, num_iterations=1, training_steps=2)
        runs.train(runs.Loop(runs.Experiment(agent, Environment("CartPole-v1"), runner)), tmp_path)

    train(0.99)
    train(0.99)
    with pytest.raises(InputError, match=r"Agent\.gamma"):
        train(0.95)


@pytest.mark.costly
def test_awr_labels_its_data_with_the_gamma_of_each_turn():
    def returns(gamma):
        loop = tasks.loop("awr", tasks.episodes([4, 3]), tasks.MLP, {"Awr.gamma": gamma, "Awr.td_lambda": 1})
        state = loop.init(0).learner._replace(updates=250)
        return jax.jit(loop.learner.phase(0).begin)(state, loop.replay).variables["labels"]

    # The two have the same largest γ, which sets the scale of the values.
    falling, stepping = optax.linear_schedule(0.9, 0.1, 1_000), optax.piecewise_constant_schedule(0.9, {100: 7 / 9})
    np.testing.assert_allclose(returns(falling), returns(stepping), rtol=1e-5)
    assert not np.allclose(returns(falling), returns(0.9))


def test_adamw_warms_up_a_schedule_of_its_updates():
    optimizer = AdamW(learning_rate=optax.linear_schedule(0.8, 0.0, 4), warmup_updates=2, weight_decay=0)
    weight = np.zeros((), np.float32)
    state, steps = optimizer.init(weight), []
    for _ in range(4):
        step, state = optimizer.update(weight + 1, state, weight)
        steps.append(-float(step))
    assert steps == pytest.approx([0.4, 0.6, 0.4, 0.2], rel=1e-4)
