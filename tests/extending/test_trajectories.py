"""An extra loss can ask for several steps, and for the clock."""

import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from munchausen.agents import Agent
from munchausen.errors import InputError
from munchausen.replay import Window
from munchausen.schedules import Clock
from tests import jax_probes, probes
from tests.helpers import for_agent, slow_but, train
from tests.offline import tasks
from tests.replay.test_ring import Script


@given(st.lists(st.tuples(*[st.sampled_from(["", "", "", "T", "C"])] * 2), min_size=2, max_size=25), st.integers(1, 9))
def test_a_trajectory_is_the_rest_of_its_episode_so_far(endings, length):
    script = Script(2, 8, stack=2)
    for ending in endings:
        script.step(ending)
    rows = script.ring.valid_rows()
    found = script.ring.steps(rows, np.ones(len(rows)), Window(stack_size=2, trajectory=length), Clock()).trajectory
    places = {row["frame"]: (stream, start) for stream in script.rows for start, row in enumerate(stream)}
    for state, action, reward, has_step, has_state in zip(*found, strict=True):
        stream, start = places[state[0, -1]]
        states, steps = [script.stack(stream, start)[1]], []
        for index in range(start, start + length):
            if "action" not in stream[index]:
                break
            steps.append((stream[index]["action"], stream[index]["reward"]))
            if stream[index]["terminal"]:
                break
            states.append(script.stack(stream, index + 1)[1])
        assert [*map(tuple, state)] == states + [(0, 0)] * (length + 1 - len(states))
        assert [*zip(action, reward, strict=True)] == steps + [(0, 0)] * (length - len(steps))
        assert has_step.tolist() == [time < len(steps) for time in range(length)]
        assert has_state.tolist() == [time < len(states) for time in range(length + 1)]


@dataclasses.dataclass(frozen=True)
class Watch:
    """Reports what it is given."""

    trajectory_length: int
    weight: float = 0.0

    def __call__(self, passes, batch, key, clock):
        trajectory = batch.trajectory
        seen = {
            "length": trajectory.reward.shape[1],
            "steps": trajectory.has_step.sum(1),
            "mismatch": abs(trajectory.state[:, 0] - batch.state).max() + abs(trajectory.reward[:, 0] - batch.reward),
            "at_update": clock.updates,
        }
        return jnp.zeros(()), {f"{name}_{self.trajectory_length}": value for name, value in seen.items()}


def check(row):
    assert (row["length_2"], row["length_9"]) == (2, 9)
    assert 1 < row["steps_2"] < row["steps_9"] < 9
    assert row["mismatch_2"] == row["mismatch_9"] == 0
    assert row["at_update_2"] == pytest.approx((row["updates"] - 1) / 2)


TERMS = [Watch(2), Watch(9)]
ONLINE = [("dqn", probes.Numbered, "device"), ("dqn", jax_probes.Walk, "auto"), ("pqn", jax_probes.Walk, "auto")]


@pytest.mark.parametrize("case", slow_but(ONLINE, ONLINE[0]), ids=str)
def test_each_term_gets_its_own_length_and_the_clock(case, tmp_path):
    agent, env, placement = case
    settings = {"Runner.num_iterations": 1, "ReplayBuffer.placement": placement}
    check(train(agent, env, tmp_path, for_agent(agent), settings, objects={"Agent.extra_losses": TERMS}).metrics[0])


@pytest.mark.parametrize("binding", slow_but(["Bc.extra_losses", "Td3Bc.critic_losses"], "Bc.extra_losses"))
def test_a_data_set_gives_trajectories_too(binding, tmp_path):
    data = tasks.episodes([6, 8, 7], terminated=(1,))
    settings = {binding: TERMS, "OfflineRunner.num_iterations": 1, "OfflineRunner.held_out_share": 0.0}
    check(tasks.train("bc" if binding.startswith("Bc") else "td3_bc", data, tmp_path, tasks.MLP, settings).metrics[0])


def test_an_agent_whose_terms_ask_for_none_reads_none():
    assert Agent().window() == Window(stack_size=4)
    with pytest.raises(InputError, match=r"Watch\.trajectory_length must be a whole number"):
        Agent(extra_losses=(Watch(-1),)).window()
