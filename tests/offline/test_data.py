"""Every format gives the same transitions as a naive list, and bad data is refused by its cause."""

import gzip
import os
import pickle

import h5py
import jax
import numpy as np
import pytest
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from minari.data_collector import EpisodeBuffer
from minari.dataset.minari_storage import MinariStorage

import munchausen
from munchausen.errors import DamagedFileError, InputError
from munchausen.offline import Bc, Dataset, OfflineExperiment, OfflineRunner
from munchausen.replay import Uniform, Window
from munchausen.schedules import Clock
from munchausen.spec import Field
from tests import helpers, probes
from tests.offline import tasks
from tests.offline.tasks import episodes, flat

MADE = episodes([4, 1, 7, 3, 5], terminated={1, 2})


def split(source, bounds=None, **settings):
    dataset, runner = Dataset(source, **settings), OfflineRunner(agent=Bc(), held_out_share=0)
    return OfflineExperiment(runner, dataset, action_bounds=bounds).split(dataset.open(), None)


def batch(source, horizon=1, stack_size=1, **settings):
    window = Window(horizon, stack_size)
    replay = jax.tree.map(np.asarray, split(source, **settings).replay(window, Uniform()))
    return replay.steps(replay.rows, np.ones(len(replay.rows)), window, Clock()).n_step_return(0.5)


def save_hdf5(path, arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)
    return path


def save_minari(folder, made):
    import minari

    folder.mkdir()
    storage = MinariStorage.new(folder / "data", spaces.Box(0, 1, (3,)), spaces.Box(-1, 1, (2,)))
    storage.update_metadata({"dataset_id": "made-v0", "minari_version": minari.__version__})
    storage.update_episodes([EpisodeBuffer(**episode) for episode in made])
    return folder


def save_dqn_replay(folder, made, number=0, spare=5):
    """As Dopamine's buffer is before it wraps: three blank rows before each episode, and unused ones at the end."""
    folder.mkdir(parents=True, exist_ok=True)
    for name, key in {
        "observation": "observations",
        "action": "actions",
        "reward": "rewards",
        "terminal": "terminals",
    }.items():
        parts = [tasks.with_d4rl_names(episode)[key] for episode in made]
        column = np.concatenate([np.pad(part, [(3, 0)] + [(0, 0)] * (part.ndim - 1)) for part in parts])
        with gzip.open(folder / f"$store$_{name}_ckpt.{number}.gz", "wb") as file:
            np.save(file, np.concatenate([column, np.zeros_like(column[:spare])]))
    with gzip.open(folder / f"add_count_ckpt.{number}.gz", "wb") as file:
        np.save(file, len(column))
    return folder


@given(
    st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=4), st.integers(1, 3), st.integers(1, 3)
)
def test_transitions_are_those_of_a_naive_list(shapes, horizon, stack_size):
    made = episodes([length for length, _ in shapes], terminated={i for i, (_, ends) in enumerate(shapes) if ends})
    found, row = batch(flat(made), horizon, stack_size, bounds=Field((2,), "float32", -1, 1)), 0
    for episode in made:
        length, padded = len(episode["rewards"]), np.pad(episode["observations"], [(stack_size - 1, 0), (0, 0)])
        for time in range(length):
            end = min(time + horizon, length)
            is_over = end == length and episode["terminations"][-1]
            np.testing.assert_array_equal(found.state[row], padded[time : time + stack_size])
            np.testing.assert_array_equal(found.action[row], episode["actions"][time])
            assert found.reward[row] == episode["rewards"][time:end] @ 0.5 ** np.arange(end - time)
            assert found.discount[row] == (0 if is_over else 0.5 ** (end - time))
            assert is_over or np.array_equal(found.next_state[row], padded[end : end + stack_size])
            row += 1
    assert row == len(found.reward)


def test_the_same_episodes_give_the_same_batches_in_every_format(tmp_path):
    columns = {
        key: np.float64(array[:, None]) if array.ndim == 1 else np.float64(array) for key, array in flat(MADE).items()
    }
    decision = [{k: v for k, v in tasks.with_d4rl_names(each).items() if k != "timeouts"} for each in MADE]
    (tmp_path / "pickle").write_bytes(pickle.dumps(decision))
    np.savez_compressed(tmp_path / "arrays.npz", **flat(MADE))
    sources = [
        flat(MADE),
        flat(MADE, without=["timeouts"]),
        save_hdf5(tmp_path / "v2.hdf5", flat(MADE) | {"infos/qpos": np.zeros(20), "metadata/algorithm": "SAC"}),
        save_hdf5(tmp_path / "wrong.extension", columns),
        save_minari(tmp_path / "minari", MADE),
        tmp_path / "pickle",
        str(tmp_path / "arrays.npz"),
    ]
    for source in sources:
        jax.tree.map(np.testing.assert_array_equal, batch(source, 2), batch(MADE, 2))
        assert Dataset(source).open().digest() == Dataset(MADE).open().digest()


def test_d4rls_old_layout_is_cut_at_its_time_limit_and_loses_only_the_steps_without_a_successor(tmp_path):
    made = episodes([1_000, 30, 1_000, 8], terminated={1})
    path = save_hdf5(tmp_path / "hopper_medium.hdf5", flat(made, without=["timeouts", "next_observations"]))
    opened, found = Dataset(path).open(), batch(path)
    assert (opened.lengths.tolist(), opened.terminated.tolist()) == ([1_000, 30, 1_000, 8], [False, True, False, False])
    assert opened.origin.environment.id == "Hopper-v4"
    whole = np.delete(np.arange(2_038), [999, 2_029, 2_037])
    jax.tree.map(lambda ours, theirs: np.testing.assert_array_equal(ours, theirs[whole]), found, batch(made))


def test_each_way_of_marking_ends_keeps_time_outs_apart():
    arrays, expected = flat(MADE, without=["terminals", "timeouts"]), Dataset(MADE).open().digest()
    terminals, timeouts = flat(MADE)["terminals"], flat(MADE)["timeouts"]
    for flags in (
        {"dones": terminals | timeouts, "timeouts": timeouts},
        {"done": terminals | timeouts, "terminal": terminals},
        {"terminated": terminals, "truncated": timeouts},
    ):
        assert Dataset(arrays | flags).open().digest() == expected
    assert Dataset({key: tuple(array) for key, array in flat(MADE).items()}).open().digest() == expected
    coarse = flat(MADE) | {"next_observations": arrays["next_observations"].astype(np.float16)}
    assert Dataset(coarse).open().lengths.tolist() == [4, 1, 7, 3, 5]


@pytest.mark.parametrize("without", [[], ["timeouts"]])
def test_the_start_that_an_automatic_reset_leaves_is_not_taken_for_a_successor(without):
    arrays = flat(episodes([5, 5, 5], terminated={1}), without=without)
    opened = Dataset(arrays | {"next_observations": np.roll(arrays["observations"], -1, 0)}, time_limit=5).open()
    assert (opened.lengths.tolist(), opened.has_final.any()) == ([5, 5, 5], False)


def test_a_wrapped_checkpoint_without_its_counter_loses_its_fragment_and_its_padding(tmp_path):
    folder = save_dqn_replay(tmp_path, episodes([6, 5, 5], terminated=range(3), actions=2, shape=(36, 36)), spare=0)
    (folder / "add_count_ckpt.0.gz").unlink()
    for path in folder.iterdir():
        column = np.load(gzip.open(path))[4:]  # noqa: SIM115
        with gzip.open(path, "wb") as file:
            np.save(file, column)
    assert Dataset(folder).open().lengths.tolist() == [5, 5]


def test_dqn_replay_stays_single_frames_and_reads_a_share_of_each_checkpoint(tmp_path):
    made = episodes([5, 9, 4, 6], terminated=range(4), actions=4, shape=(36, 36))
    folder = tmp_path / "Breakout/1"
    save_dqn_replay(folder / "replay_logs", made[:2])
    save_dqn_replay(folder / "replay_logs", made[2:], number=10)
    jax.tree.map(np.testing.assert_array_equal, batch(folder, 1, 4), batch(made, 1, 4))
    part = Dataset(folder, share=0.3).open()
    assert (part.lengths.tolist(), part.origin.environment.id) == ([5, 4], "ALE/Breakout-v5")
    assert (part.columns["observations"].dtype, part.columns["observations"].shape) == (np.uint8, (12, 36, 36))


def test_a_runs_replay_holds_real_steps_with_their_kind_of_end(tmp_path):
    steps, probes.Numbered.copies = [], 0
    limit = {"Runner.max_steps_per_episode": 5, "Mlp.hidden_sizes": (4,), "Agent.min_replay_history": 10**6}
    found = batch(helpers.train("dqn", lambda: probes.Numbered(steps), tmp_path, limit).directory)
    played = {step[:3]: step[3:] for step in steps}
    assert 200 < len(found.reward) == len(np.unique(found.state, axis=0)) < 300
    for (state,), action, reward, discount, (after,) in zip(*found[:5], strict=True):
        assert played[tuple(state)] == (action, discount == 0)
        assert reward == state[2] + 1
        assert discount == 0 or (after - state).tolist() == [0, 0, 1]


def test_a_share_is_spread_over_the_episodes_in_each_layout(tmp_path):
    for source in (MADE, flat(MADE), save_minari(tmp_path / "minari", MADE)):
        assert Dataset(source, share=0.4).open().lengths.tolist() == [1, 3]


def test_frames_are_shared_with_the_cpu_and_not_copied():
    fitted = split(episodes([5], actions=2, shape=(84, 84)))
    replay = fitted.replay(Window(stack_size=4), Uniform())
    assert np.shares_memory(np.asarray(replay.frames), fitted.episodes.columns["observations"])


def test_statistics_come_from_the_training_episodes_alone():
    dataset = Dataset(MADE)
    fitted = OfflineExperiment(OfflineRunner(agent=Bc(), held_out_share=0.3), dataset).split(dataset.open(), None)
    seen = np.concatenate(
        [each["observations"][:-1] for each, used in zip(MADE, fitted.is_training, strict=True) if used]
    )
    assert fitted.is_training.sum() == 3
    np.testing.assert_allclose(fitted.spec.observation.mean, seen.mean(0), 1e-5)
    np.testing.assert_allclose(fitted.spec.observation.deviation, seen.std(0) + 1e-3, 1e-5)


def with_value(key, row, value):
    arrays = flat(MADE, without=["next_observations"])
    arrays[key] = arrays[key].astype(float)
    arrays[key][row] = value
    return arrays


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        (flat(MADE, without=["actions"]), "no 'actions'. Its keys are: observations"),
        (flat(MADE) | {"actions": np.zeros((19, 2))}, "differ in length: actions 19, next_observations 20"),
        (with_value("observations", 6, np.nan), "observations hold NaN or infinity, first at step 1 of episode 2"),
        (with_value("rewards", 0, 1e300), "rewards hold NaN or infinity"),
        (with_value("terminals", 0, 0.5), "terminals must be one flag a step"),
        (flat(MADE) | {"rewards": np.zeros((20, 2))}, "one number a step"),
        (flat(MADE) | {"actions": np.array(["left"] * 20)}, "array of numbers"),
        (flat(MADE) | {"observations": [{"a": 1}] * 20}, "several parts are a dict"),
        (flat(MADE, without=["next_observations"]) | {"observations": np.full(20, 3 * 10**9)}, "too large for int32"),
        (flat(episodes([1_200]), without=["next_observations", "timeouts"]), "1,200 steps without an end"),
        ([MADE[0], MADE[0] | {"observations": np.zeros((5, 4))}], r"both the shape \(3,\) and \(4,\)"),
        ([MADE[0] | {"terminations": np.ones(4)}], "marked as over at step 0"),
        ([], "no step"),
        (3, "dict of arrays"),
        ("nowhere.hdf5", "no data set at 'nowhere.hdf5'"),
        ("mujoco/hopper/medium-v0", "minari download mujoco/hopper/medium-v0"),
        ("hopper-medium-replay-v2", "hopper_medium_replay-v2.hdf5"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) else "",
)
def test_bad_data_is_refused_by_its_cause(source, cause):
    with pytest.raises(InputError, match=cause):
        Dataset(source).open()


def test_a_truncated_file_is_named(tmp_path):
    (tmp_path / "b.pkl").write_bytes(pickle.dumps(MADE))
    np.savez(tmp_path / "c.npz", **flat(MADE))
    replay = save_dqn_replay(tmp_path / "e", episodes([50], actions=2, shape=(36, 36)))
    files = {path: path for path in (save_hdf5(tmp_path / "a.h5", flat(MADE)), tmp_path / "b.pkl", tmp_path / "c.npz")}
    files |= {save_minari(tmp_path / "d", MADE): tmp_path / "d/data/main_data.hdf5"}
    for source, file in (files | {replay: replay / "$store$_observation_ckpt.0.gz"}).items():
        os.truncate(file, file.stat().st_size // 2)
        with pytest.raises(DamagedFileError, match=rf"{source}.* is damaged"):
            Dataset(source).open()


def test_a_pickle_cannot_run_code(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "sprung"),)

    (tmp_path / "trap.pkl").write_bytes(pickle.dumps([{"observations": Trap()}]))
    with pytest.raises(InputError, match=r"refers to \w+\.mkdir"):
        Dataset(tmp_path / "trap.pkl").open()
    assert not (tmp_path / "sprung").exists()


@pytest.mark.parametrize(
    ("made", "env", "cause"),
    [
        (MADE, tasks.REACH, r"shape \(3,\), and those of Reach-v0 \(2,\)"),
        (MADE, "Pendulum-v1", "actions are 2 number.* are 1"),
        (episodes([9], shape=(4,)), "CartPole-v1", "are discrete"),
        (episodes([9], shape=(4,), actions=3), "CartPole-v1", "0 to 1, but the data has 2"),
        ([episodes([1], shape=(2,))[0] | {"actions": [[1.0, 4.5]]}], tasks.REACH, "outside the bounds.*clip_actions"),
    ],
)
def test_data_that_does_not_fit_the_environment_is_refused_before_anything_is_written(made, env, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        munchausen.train_offline("bc", made, env=env, base_dir=tmp_path / "run")
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(
    ("key", "values", "cause"),
    [
        ("observations", 1.7e9 + np.arange(8.0)[:, None], "Subtract a fixed offset"),
        ("actions", np.tile([0.0, 20_000_001.0], 4), "Number codes from 0"),
        ("actions", np.tile([0, 3_000_000_001], 4), "Number codes from 0"),
    ],
)
def test_numbers_that_float32_cannot_tell_apart_are_refused(key, values, cause):
    arrays = {"observations": 1.7e9 + 1e6 * np.arange(8.0)[:, None], "actions": np.arange(8) % 2}
    arrays |= {"rewards": np.ones(8), "terminals": np.arange(8) == 7}
    assert len(Dataset(arrays).open()) == 1
    with pytest.raises(InputError, match=cause):
        Dataset(arrays | {key: values}).open()
