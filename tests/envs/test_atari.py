"""The Atari protocol, against ALE's own single-game interface."""

import ale_py
import cv2
import numpy as np
import pytest

from munchausen.envs import Atari, EnvBatch, Environment
from munchausen.errors import InputError
from tests.helpers import experiment

NOOP, FIRE = 0, 1


def games(name, count=1, max_steps=None, **protocol):
    envs = EnvBatch(Environment(f"ALE/{name}-v5", atari=Atari(**protocol)), count, max_steps)
    envs.reset(np.random.default_rng(0))
    return envs


def test_a_step_is_four_frames_max_pooled_and_area_resized_and_a_cut_shows_its_last_frame():
    envs = games("SpaceInvaders", max_steps=150, sticky_action_probability=0)
    ale = ale_py.ALEInterface()
    ale.setFloat("repeat_action_probability", 0)
    ale.loadROM(ale_py.roms.get_rom_path("space_invaders"))
    ale.reset_game()

    def resized(screen):
        return cv2.resize(screen, (84, 84), interpolation=cv2.INTER_AREA)

    opening, rewards = resized(ale.getScreenGrayscale()), []
    np.testing.assert_equal(envs.observation[0], opening)  # No no-ops, and no FIRE.
    for action in np.random.default_rng(0).integers(6, size=150):
        frames = [(ale.act(ale.getMinimalActionSet()[action]), ale.getScreenGrayscale()) for _ in range(4)]
        step = envs.step(np.int32([action]))
        np.testing.assert_equal(step.successor[0], resized(np.maximum(frames[2][1], frames[3][1])))
        assert step.reward[0] == sum(reward for reward, _ in frames)
        rewards.append(step.reward[0])
    assert max(rewards) > 1  # Rewards are raw.
    assert (step.truncated[0], step.terminated[0], step.returns[0]) == (True, False, sum(rewards))
    np.testing.assert_equal(step.observation[0], opening)


def test_the_shipped_protocol():
    shipped = experiment("dqn", "ALE/Pong-v5")
    assert shipped.environment.atari == Atari(0.25, 0, False, False, 4, 84)
    assert (shipped.runner.max_steps_per_episode, shipped.runner.clip_rewards) == (27_000, True)


@pytest.mark.slow
def test_no_limit_fires_before_the_runners():
    envs = games("Breakout", max_steps=27_100)  # Without FIRE the ball never comes.
    while not (step := envs.step(np.int32([NOOP]))).finished[0]:
        pass
    assert (step.lengths[0], step.terminated[0], step.truncated[0]) == (27_100, False, True)


@pytest.mark.parametrize("terminal_on_life_loss", [False, True])
def test_one_game_spans_all_five_lives(terminal_on_life_loss):
    envs = games("Breakout", terminal_on_life_loss=terminal_on_life_loss)
    opening, steps, lives = envs.observation, [], [5]
    while not steps or not steps[-1].finished[0]:
        steps.append(envs.step(np.int32([FIRE])))
        lives.append(envs.backend._lives[0])
    assert [*dict.fromkeys(lives[:-1])] == [5, 4, 3, 2, 1]
    assert sum(step.terminated[0] for step in steps) == (5 if terminal_on_life_loss else 1)
    assert [step.lengths[0] for step in steps] == [*range(1, len(steps) + 1)]
    assert steps[-1].returns[0] == sum(step.reward[0] for step in steps)
    np.testing.assert_equal(steps[-1].observation, opening)
    assert (steps[-1].successor != opening).any()


def test_actions_stick_differently_in_each_row():
    envs = games("Pong", 2)
    steps = [envs.step(np.int32([2 + time % 2] * 2)) for time in range(100)]
    assert any((step.observation[0] != step.observation[1]).any() for step in steps)


def test_seeded_games_do_not_all_open_alike():
    envs = games("Assault", 6, sticky_action_probability=0)
    screens = np.stack([envs.step(np.zeros(6, np.int32)).observation for _ in range(40)], axis=1)
    assert len({row.tobytes() for row in screens}) > 1


@pytest.mark.parametrize("protocol", [{}, {"terminal_on_life_loss": True, "frame_skip": 3, "screen_size": 42}])
@pytest.mark.costly
def test_the_default_switches_give_the_native_game(protocol):
    native, switched = (
        games("Breakout", 2, sticky_action_probability=0, **protocol, **own) for own in ({}, {"mode": 0})
    )
    ends = 0
    for actions in np.random.default_rng(0).integers(4, size=(300, 2), dtype=np.int32):
        expected, found = native.step(actions), switched.step(actions)
        for name in ("reward", "terminated", "finished", "returns"):
            np.testing.assert_equal(getattr(found, name), getattr(expected, name))
        np.testing.assert_allclose(found.observation.astype(int), expected.observation, atol=1)
        # A game that ends within a step has other frames to pool, and nothing is learnt from that last one.
        going = ~expected.finished
        np.testing.assert_allclose(found.successor[going].astype(int), expected.successor[going], atol=1)
        ends += expected.finished.sum()
    assert ends


@pytest.mark.costly
def test_a_mode_or_a_difficulty_changes_the_game_and_is_restored():
    def screens(envs):
        return np.stack([envs.step(np.int32([FIRE])).observation for _ in range(60)])

    for game, switches in (("Freeway", {"mode": 1, "noop_max": 5}), ("Breakout", {"difficulty": 1})):
        envs, copy = games(game, **switches), games(game, **switches)
        assert (screens(envs) != screens(games(game, **switches | {"mode": 0, "difficulty": 0}))).any()
        assert copy.restore(envs.state())
        np.testing.assert_equal(screens(copy), screens(envs))
    with pytest.raises(InputError, match=r"Atari.mode must be one of \[0, 4, 8"):
        games("Breakout", mode=1)
