from pathlib import Path

import minari
import numpy as np
import pytest

import munchausen
from munchausen.cli.main import main
from munchausen.errors import InputError
from munchausen.offline import Dataset
from tests import helpers, probes
from tests.offline import tasks


def test_minari_reads_what_was_played_and_can_play_it_again(workdir, capsys):
    Path("mine.py").write_text("def push(observation):\n    return int(observation[2] > 0)\n")
    main(["collect", "mine:push", "CartPole-v1", "--steps", "150", "--out", "me/pushes-v0"])
    data = minari.load_dataset("me/pushes-v0")
    assert data.total_steps == 150
    assert "150 steps" in capsys.readouterr().out
    env = data.recover_environment()
    for episode in data:
        env.reset()
        env.unwrapped.state = episode.observations[-2]
        after, _, terminated, *_ = env.step(episode.actions[-1])
        np.testing.assert_allclose(episode.observations[-1], after, atol=1e-5)
        np.testing.assert_array_equal(episode.actions, episode.observations[:-1, 2] > 0)
        assert (episode.terminations[-1], episode.truncations[-1]) == (terminated, not terminated)
    assert Dataset("me/pushes-v0").open().origin.environment.id == "CartPole-v1"


def test_images_are_kept_without_loss(tmp_path):
    seen = []
    munchausen.collect(lambda frame: seen.append(frame) or 1, "ALE/Breakout-v5", steps=20, out=tmp_path / "data")
    opened = Dataset(tmp_path / "data").open()
    np.testing.assert_array_equal(opened.columns["observations"][:20], seen)
    assert opened.origin.environment.is_atari


def test_noise_is_a_share_of_the_radius_and_the_seed_fixes_it(tmp_path):
    def actions(name, seed):
        data = munchausen.collect(lambda _: [2, 2], tasks.REACH, steps=400, out=tmp_path / name, noise=0.1, seed=seed)
        return (opened := Dataset(data).open()).columns["actions"][opened.step_rows()]

    assert (first := actions("a", 0)).std() == pytest.approx(0.2, rel=0.1)
    assert np.array_equal(first, actions("b", 0))
    assert not np.array_equal(first, actions("c", 1))


@pytest.mark.costly
def test_a_run_and_its_export_record_the_same_episodes_with_nested_observations(tmp_path):
    run = helpers.train("dqn", probes.Mixed, tmp_path / "run", {"Agent.min_replay_history": 10**6})
    policies = {"a": run, "b": munchausen.export(run, tmp_path / "x.safetensors"), "c": munchausen.load(run)}
    sets = [
        munchausen.collect(each, probes.Mixed, steps=30, out=tmp_path / name, noise=0.5)
        for name, each in policies.items()
    ]
    opened = [Dataset(each).open() for each in sets]
    assert opened[0].digest() == opened[1].digest()
    assert opened[2].lengths.sum() == 30  # A loaded policy has no ε, so its noise falls on other steps.
    cloned = tasks.train("bc", sets[0], tmp_path / "bc", tasks.MLP, env=probes.Mixed)
    assert munchausen.load(cloned).act(probes.Mixed().reset()[0]) in (5, 6, 7)


@pytest.mark.parametrize(
    ("policy", "options", "cause"),
    [
        (lambda _: 2, {}, "must return one of 0 to 1, not 2"),
        ("nowhere:act", {}, "No module 'nowhere'"),
        ("runs/absent", {}, "no such file"),
        ("random", {"noise": 2}, "noise must be"),
        ("random", {"target_return": 2}, "Only a Decision Transformer"),
        ("random", {"gin_bindings": "Agent.epsilon_eval = 1"}, "only the environment"),
        ("random", {"out": "taken"}, "taken exists"),
    ],
)
def test_bad_input_leaves_nothing_behind(policy, options, cause, workdir):
    Path("taken").write_text("mine")
    with pytest.raises(InputError, match=cause):
        munchausen.collect(policy, "CartPole-v1", **{"steps": 10, "out": "data"} | options)
    assert [path.name for path in workdir.iterdir()] == ["taken"]
