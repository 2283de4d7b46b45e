"""No transition spans two episodes, whichever way the data marks them."""

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from munchausen.errors import InputError
from munchausen.offline import Dataset
from tests.offline import tasks

shapes = st.lists(st.tuples(st.integers(1, 6), st.booleans()), min_size=1, max_size=6)


def log(shapes):
    """Flat arrays that mark only terminations. An observation is its episode's number and its step's."""
    episode = np.repeat(np.arange(len(shapes)), [length for length, _ in shapes])
    step = np.concatenate([np.arange(length) for length, _ in shapes])
    is_last = np.diff(episode, append=-1) != 0
    arrays = {
        "observations": np.float32([episode, step]).T,
        "actions": step % 2,
        "rewards": np.ones(len(step)),
        "terminals": is_last & np.array([terminates for _, terminates in shapes])[episode],
    }
    return arrays, episode, step, is_last


def read(arrays, **settings):
    """The length of each episode and whether it terminates, having checked that its rows follow one another."""
    opened = Dataset(arrays, **settings).open()
    for start, length, has_final in zip(opened.starts, opened.lengths, opened.has_final, strict=True):
        assert (np.diff(opened.columns["observations"][start : start + length + has_final], axis=0) == [0, 1]).all()
    return list(zip(opened.lengths.tolist(), opened.terminated.tolist(), strict=True))


@given(shapes)
def test_each_usual_mark_gives_the_true_episodes(shapes):
    arrays, episode, step, is_last = log(shapes)
    timeouts = is_last & ~arrays["terminals"]
    for marks in (
        {"episode_id": 100 - episode},
        {"traj_id": [f"user {number}" for number in episode]},
        {"episode_terminals": np.float32(is_last)},
        {"episode_starts": step == 0},
        {"dones": is_last},
        {"t": step},
        {"next_obs": arrays["observations"] + [0, 1]},
        {"infos": [{"TimeLimit.truncated": True} if flag else {} for flag in timeouts]},
    ):
        assert read(arrays | marks) == shapes, marks


@given(shapes, st.randoms())
def test_shuffled_rows_are_sorted_by_their_ids_and_steps(shapes, random):
    arrays, episode, step, _ = log(shapes)
    order = random.sample(range(len(step)), len(step))
    shuffled = {key: array[order] for key, array in (arrays | {"episode": episode, "step": step}).items()}
    assert sorted(read(shuffled)) == sorted(shapes)


@given(shapes)
def test_episodes_that_take_turns_are_taken_apart(shapes):
    arrays, episode, step, _ = log(shapes)
    order = np.lexsort((episode, step))
    assert read({key: array[order] for key, array in (arrays | {"episode_id": episode}).items()}) == shapes


def test_an_automatic_reset_in_interleaved_rows_is_not_taken_for_a_successor():
    arrays, episode, step, is_last = log([(3, False)] * 4)
    successors = np.where(is_last[:, None], np.float32([episode + 2, 0 * step]).T, arrays["observations"] + [0, 1])
    order = np.lexsort((episode, step, episode // 2))
    arrays |= {"episode_id": episode, "next_observations": successors}
    assert read({key: array[order] for key, array in arrays.items()}) == [(3, False)] * 4


@pytest.mark.parametrize("share", [1, 0.5])
def test_an_automatic_reset_between_listed_episodes_is_not_taken_for_a_successor(share):
    arrays, episode, *_ = log([(3, False)] * 6)
    arrays["next_observations"] = np.roll(arrays["observations"], -1, 0)
    listed = [{key: array[episode == number] for key, array in arrays.items()} for number in range(6)]
    assert read(listed, share=share) == [(3, False)] * round(6 * share)


def test_terminals_at_the_time_limit_are_believed_and_pointed_out():
    opened = Dataset(log([(5, True), (3, True)])[0], time_limit=5).open()
    assert opened.terminated.all()
    assert "1 episode(s) exactly at the time limit" in opened.notes[-1]


def test_ids_that_two_joined_logs_share_do_not_join_their_episodes():
    arrays, episode, step, _ = log(shapes := [(5, False)] * 4)
    with pytest.raises(InputError, match="'episode_id' come back"):
        read(arrays | {"episode_id": episode % 2})
    assert read(arrays | {"episode_id": episode % 2, "step": step}) == shapes


def test_steps_that_were_not_logged_end_an_episode():
    arrays, _, step, _ = log([(8, True)])
    assert read({key: array[step != 3] for key, array in (arrays | {"step": step}).items()}) == [(3, False), (4, True)]


def test_interleaved_rows_without_ids_are_refused():
    arrays, episode, step, _ = log([(9, False)] * 2)
    with pytest.raises(InputError, match="'step' does not rise"):
        read({key: array[np.lexsort((episode, step))] for key, array in (arrays | {"step": step}).items()})


@pytest.mark.parametrize("key", ["session", "user_id", "was_reset", "isLast", "discounts", "ends", "infos/episode"])
def test_an_unknown_mark_is_refused_by_name_unless_it_agrees_or_is_ignored(key):
    arrays, episode, step, is_last = log(shapes := [(4, False), (4, True), (4, True)])
    marks = {"was_reset": step == 0, "isLast": is_last, "discounts": 1.0 - is_last, "ends": np.flatnonzero(is_last)}
    arrays[key] = marks.get(key, episode)
    with pytest.raises(InputError, match=f"'{key}' may mark episodes"):
        read(arrays)
    assert read(arrays | {"episode_terminals": is_last}) == shapes
    assert Dataset(arrays, ignored_keys=[key]).open().lengths.tolist() == [8, 4]


def test_a_listed_episode_that_holds_two_is_refused():
    arrays, episode, *_ = log([(2, False), (2, True)])
    with pytest.raises(InputError, match="marked as over at step 1"):
        read([arrays | {"episode_id": episode}])
    assert len(Dataset([arrays | {"episode_id": 7}]).open()) == 1


def test_dones_at_the_time_limit_are_time_outs_and_an_unknown_limit_is_suggested():
    arrays, episode, _, is_last = log(shapes := [(5, False), (3, True), (5, False)])
    arrays = {key: array for key, array in arrays.items() if key != "terminals"} | {"dones": is_last}
    assert read(arrays, time_limit=5) == shapes
    assert (
        read([{key: array[episode == each] for key, array in arrays.items()} for each in range(3)], time_limit=5)
        == shapes
    )
    assert "Dataset.time_limit = 5" in Dataset(arrays).open().notes[-1]


def test_marks_are_read_from_files_and_no_time_limit_cuts_what_they_mark(tmp_path):
    arrays, episode, *_ = log(shapes := [(7, False), (4, True)])
    arrays |= {"episode_id": episode, "version": np.array(1), "infos/qpos": np.zeros((11, 3))}
    np.savez(tmp_path / "log.npz", **arrays, notes=np.array([{}] * 11))
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(arrays)
    for name in ("log.npz", "log.h5"):
        assert read(tmp_path / name, time_limit=3) == shapes
        assert {"version", "infos/qpos"} <= {*Dataset(tmp_path / name).open().left_out}


def test_the_first_lines_say_how_the_data_was_read():
    arrays, episode, *_ = log([(4, False), (3, True)])
    loop = tasks.loop("bc", arrays | {"episode_id": episode, "weather": np.zeros(7)})
    said = "\n".join(loop.assumptions(loop.init(seed=0)))
    assert "7 steps in 2 episode(s), of which 1 terminate" in said
    assert "Episodes end at 'terminals', where 'episode_id' changes." in said
    assert "Actions are discrete, as they are integers: 0, 1." in said
    assert "Left out of the data: 'weather'." in said


def test_an_error_is_short_however_many_keys_or_parts_there_are():
    arrays, episode, *_ = log([(4, False), (3, False)])
    for source in (
        {f"observations_{number}": np.zeros(3) for number in range(2_000)},
        arrays | {f"id_{number}": episode for number in range(200)},
        arrays | {"observations": {f"part {number}": np.zeros(number + 1) for number in range(200)}},
    ):
        with pytest.raises(InputError) as caught:
            Dataset(source).open()
        assert len(caught.value.message) < 500
