"""Other people's data sets: Minari's of each version, with the environments that they record, and D4RL's names."""

import json
import shutil

import gymnasium
import h5py
import minari
import numpy as np
import pytest
from gymnasium import spaces, wrappers

import munchausen
from munchausen.envs import Atari
from munchausen.errors import InputError
from munchausen.offline import Dataset
from tests.offline import tasks
from tests.offline.test_data import save_dqn_replay, save_hdf5

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


class Rooms(gymnasium.Env):
    observation_space = spaces.Dict({"place": spaces.Box(0, 9, (2,)), "mission": spaces.Text(8)})
    action_space = spaces.Discrete(3)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        return self.step(0)[0], {}

    def step(self, action):
        self.time += 1
        return {"place": np.float32([self.time, action]), "mission": "exit"}, 1.0, self.time == 5, False, {}


class Dials(Rooms):
    action_space = spaces.MultiDiscrete([2, 2])

    def step(self, action):
        return super().step(np.sum(action))


if "Rooms-v0" not in gymnasium.registry:
    gymnasium.register("Rooms-v0", f"{__name__}:Rooms")


def record(env, **options):
    """Two random episodes, as Minari's own collector writes them."""
    collector = minari.DataCollector(env, **options)
    collector.action_space.seed(0)
    for seed in range(2):
        collector.reset(seed=seed)
        while not any(collector.step(collector.action_space.sample())[2:4]):
            pass
    return collector.create_dataset("made-v0").storage.data_path


def edit_metadata(folder, change):
    path = folder / "metadata.json"
    path.write_text(json.dumps(change(json.loads(path.read_text()))))


def said(data, *layers):
    return tasks.said(tasks.loop("bc", data, *layers))


@pytest.mark.costly
def test_an_atari_games_settings_are_restored_and_a_change_is_named():
    game = gymnasium.make("ALE/Breakout-v5", repeat_action_probability=0, frameskip=3, max_episode_steps=4)
    data = record(game)
    experiment = tasks.loop("bc", data).experiment
    assert experiment.environment.atari == Atari(sticky_action_probability=0, frame_skip=3)
    assert experiment.runner.max_steps_per_episode == 4
    assert "probability is 0.5, and was 0.0" in said(data, {"Atari.sticky_action_probability": 0.5})


def test_atari_preprocessing_and_stacks_under_an_old_id_become_the_games_settings():
    game = gymnasium.make("PongNoFrameskip-v4", max_episode_steps=12, full_action_space=True, difficulty=1)
    game = wrappers.AtariPreprocessing(game, noop_max=2, frame_skip=3, screen_size=40)
    opened = Dataset(data := record(wrappers.FrameStackObservation(game, 2))).open()
    assert (opened.origin.environment.id, opened.origin.max_steps) == ("ALE/Pong-v5", 4)
    assert opened.origin.environment.atari == Atari(0, 2, False, True, 3, 40, difficulty=1)
    stacks = minari.MinariDataset(data)[0].observations
    np.testing.assert_array_equal(opened.columns["observations"][: len(stacks)], stacks[:, -1])


def test_a_wrapper_that_only_watches_keeps_the_environment():
    data = record(wrappers.RecordEpisodeStatistics(gymnasium.make("CartPole-v1", sutton_barto_reward=True)))
    assert tasks.loop("bc", data).experiment.environment.kwargs == {"sutton_barto_reward": True}


def test_a_wrapper_that_changes_the_task_is_named_and_not_evaluated_without():
    data = record(wrappers.ClipReward(gymnasium.make("CartPole-v1"), 0, 0.5))
    assert tasks.loop("bc", data).experiment.environment is None
    assert "under the wrapper(s) 'ClipReward'" in said(data)
    assert "under the wrapper(s) 'ClipReward'" in said(data, {"Environment.id": "CartPole-v1"})


def test_an_environment_that_is_not_installed_is_named():
    data = record(gymnasium.make("CartPole-v1"))
    edit_metadata(data, lambda old: old | {"env_spec": old["env_spec"].replace("CartPole-v1", "Gone-v3")})
    assert "recorded in Gone-v3, which is not registered" in said(data)


def test_text_is_left_out_of_the_data_and_of_the_evaluation(tmp_path, capsys):
    run = tasks.train("bc", record(gymnasium.make("Rooms-v0")), tmp_path / "run", tasks.MLP)
    assert "Left out of the data: 'observations/mission'." in capsys.readouterr().out
    assert run.metrics[-1]["eval_average_return"] == 4
    assert munchausen.evaluate(run, episodes=1).returns == [4]
    assert munchausen.load(run).act(Rooms().reset()[0]) in range(3)
    assert len(munchausen.train_offline(base_dir=run, gin_bindings="OfflineRunner.num_iterations = 3").metrics) == 3


def test_several_discrete_choices_can_be_learnt_as_their_logged_combinations():
    data = record(Dials())
    logged = {tuple(action) for episode in minari.MinariDataset(data) for action in episode.actions}
    assert set(tasks.loop("bc", data).learner.actor.spec.codes) == logged


def test_masks_in_minaris_infos_are_used():
    data = record(gymnasium.make("Taxi-v4", max_episode_steps=5), record_infos=True)
    opened, first = Dataset(data).open(), minari.MinariDataset(data)[0]
    np.testing.assert_array_equal(opened.masks[:6], first.infos["action_mask"])
    assert opened.left_out == ["infos/prob"]
    assert tasks.loop("bc", data).learner.actor.spec.masked


def test_a_set_that_keeps_its_metadata_with_its_episodes_is_read_as_minari_0_4_wrote_it():
    data = record(gymnasium.make("CartPole-v1"))
    digest, metadata = Dataset(data).open().digest(), json.loads((data / "metadata.json").read_text())
    (data / "metadata.json").unlink()
    keys = ("action_space", "observation_space", "dataset_id", "env_spec", "total_episodes", "total_steps")
    with h5py.File(data / "main_data.hdf5", "a") as file:
        file.attrs.update({key: metadata[key] for key in keys}, minari_version="~=0.4")
    for source in ("made-v0", data.parent, data / "main_data.hdf5"):
        opened = Dataset(source).open()
        assert (opened.digest(), opened.origin.environment.id) == (digest, "CartPole-v1")


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.parametrize("jpeg", [False, True])
def test_images_are_read_although_the_set_does_not_say_how_they_are_encoded(jpeg, data_format):
    data = record(gymnasium.make("ALE/Pong-v5", max_episode_steps=2), jpeg_encoding=jpeg, data_format=data_format)
    digest = Dataset(data).open().digest()
    edit_metadata(data, lambda old: {key: value for key, value in old.items() if key != "jpeg_encoding"})
    assert Dataset(data).open().digest() == digest


def test_a_set_of_a_later_minari_asks_for_an_upgrade(cartpole, tmp_path):
    data = shutil.copytree(cartpole, tmp_path / "copy") / "data"
    edit_metadata(data, lambda old: old | {"minari_version": "99.0.0"})
    with pytest.raises(InputError, match="Upgrade minari"):
        Dataset(data).open()


def test_an_open_set_gives_the_episodes_that_it_was_filtered_to(cartpole):
    chosen = minari.MinariDataset(cartpole.directory / "data").filter_episodes(lambda episode: episode.id in (1, 3))
    assert Dataset(chosen).open().lengths.tolist() == Dataset(cartpole).open().lengths[[1, 3]].tolist()


@pytest.mark.parametrize(
    ("name", "stem", "task"),
    [
        ("hopper-medium-replay-v0", "hopper_mixed", "Hopper-v4"),
        ("walker2d-medium-replay-v0", "walker_mixed", "Walker2d-v4"),
        ("walker2d-medium-expert-v0", "walker2d_medium_expert", "Walker2d-v4"),
        ("halfcheetah-full-replay-v2", "halfcheetah_full_replay-v2", "HalfCheetah-v4"),
        ("pen-human-v1", "pen-human-v1", None),
        ("door-cloned-v0", "door-demos-v0-bc-combined", None),
        ("antmaze-umaze-v0", "Ant_maze_u-maze_noisy_multistart_False_multigoal_False_sparse", None),
        ("antmaze-large-play-v2", "Ant_maze_hardest-maze_noisy_multistart_True_multigoal_False_sparse_fixed", None),
    ],
)
def test_d4rls_ids_lead_to_the_files_that_its_package_downloads(name, stem, task, tmp_path, monkeypatch):
    monkeypatch.setenv("D4RL_DATASET_DIR", str(tmp_path))
    with pytest.raises(InputError, match=f"Download http.*/{stem}.hdf5"):
        Dataset(name).open()
    save_hdf5(tmp_path / f"{stem}.hdf5", tasks.flat(tasks.episodes([3])))
    assert getattr(Dataset(name).open().origin.environment, "id", None) == task


@pytest.mark.parametrize(("game", "differs"), [("SpaceInvaders", True), ("Pong", False)])
def test_dqn_replay_says_when_its_rom_is_not_the_one_evaluated_on(game, differs, tmp_path):
    folder = save_dqn_replay(tmp_path / game / "1", tasks.episodes([4], terminated=[0], actions=2, shape=(36, 36)))
    assert ("ROM" in "".join(Dataset(folder).open().origin.notes)) == differs
