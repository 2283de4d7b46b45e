"""The ring against a naive list of episodes."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from munchausen.errors import InputError
from munchausen.replay import Prioritized, ReplayBuffer, Ring, Uniform, Window
from munchausen.replay.frames import DeviceFrames, HostFrames, write_in_place
from munchausen.schedules import Clock
from munchausen.spec import Field, Spec
from munchausen.storage.archive import read_archive, write_archive

SPEC, ATARI, GAMMA = Spec(Field((), "float32", 0, 0), 100), Spec(Field((84, 84), "uint8", 0, 255), 4), 0.5
STORAGES = pytest.mark.parametrize("storage", [HostFrames, DeviceFrames])


class Script:
    """Feeds a ring frames numbered from 1, and keeps each stream's rows in a plain list."""

    def __init__(self, streams, length, stack=1, horizon=1, sampler=None, storage=HostFrames):
        sizes = {"streams": streams, "length": length, "stack_size": stack, "horizon": horizon}
        self.make = lambda: Ring(SPEC, **sizes, sampler=sampler or Uniform(), storage=storage)
        self.ring, self.rows, self.frames = self.make(), [[] for _ in range(streams)], 0
        self.begin()

    def frame(self):
        self.frames += 1
        return self.frames

    def begin(self):
        for rows in self.rows:
            rows.append({"frame": self.frame(), "first": True})
        self.ring.begin(np.float32([rows[-1]["frame"] for rows in self.rows]))

    def step(self, endings):
        columns = []
        for rows, ending in zip(self.rows, endings, strict=True):
            row, successor = rows[-1], self.frame()
            row |= {"action": row["frame"] % 100, "reward": 8.0 * row["frame"], "terminal": "T" in ending}
            if not row["terminal"]:
                rows.append({"frame": successor, "first": False})
            if ending:
                rows.append({"frame": self.frame(), "first": True})
            columns.append((row["action"], row["reward"], "T" in ending, "C" in ending, successor, rows[-1]["frame"]))
        *scalars, successor, observation = map(np.array, zip(*columns, strict=True))
        self.ring.add(*scalars, np.float32(successor), np.float32(observation))

    def stack(self, rows, index):
        held = [index]
        while len(held) < self.ring.stack_size and not rows[held[0]]["first"]:
            held.insert(0, held[0] - 1)
        return held[0], (0,) * (self.ring.stack_size - len(held)) + tuple(rows[i]["frame"] for i in held)

    def expected(self):
        found, horizon = [], self.ring.horizon
        for rows in self.rows:
            for start, row in enumerate(rows):
                oldest, state = self.stack(rows, start)
                end, reward, terminal = start, 0.0, False
                while end - start < horizon and "action" in rows[end] and not terminal:
                    reward, terminal = reward + GAMMA ** (end - start) * rows[end]["reward"], rows[end]["terminal"]
                    end += 1
                is_waiting = end == len(rows) - 1 and end - start < horizon and not terminal
                if end > start and not is_waiting and oldest >= len(rows) - self.ring.length:
                    following = (0,) * len(state) if terminal else self.stack(rows, end)[1]
                    found.append((state, row["action"], reward, 0 if terminal else GAMMA ** (end - start), following))
        return sorted(found)


def listed(batch):
    state, action, reward, discount, following = (np.asarray(column).tolist() for column in batch[:5])
    return sorted(zip(map(tuple, state), action, reward, discount, map(tuple, following), strict=True))


def read(ring, rows, weights):
    return ring.steps(rows, weights, Window(ring.horizon, ring.stack_size), Clock()).n_step_return(GAMMA)


def everything(ring):
    return listed(read(ring, ring.valid_rows(), np.ones(len(ring))))


@st.composite
def histories(draw):
    streams, stack, horizon = draw(st.integers(1, 4)), draw(st.integers(1, 4)), draw(st.integers(1, 4))
    # T terminates, C is cut by a time limit, and None restarts every stream.
    endings = st.lists(st.sampled_from(["", "", "", "", "T", "C", "TC"]), min_size=streams, max_size=streams)
    steps = draw(st.lists(st.one_of(*[endings] * 9, st.none()), min_size=1, max_size=30))
    return (streams, stack + horizon + draw(st.integers(0, 8)), stack, horizon), steps


@settings(max_examples=300)
@given(histories(), st.sampled_from([Uniform(), Prioritized()]))
def test_the_valid_set_equals_the_naive_list_after_every_step(history, sampler):
    script, rng = Script(*history[0], sampler), np.random.default_rng(0)
    for endings in history[1]:
        script.begin() if endings is None else script.step(endings)
        expected, ring = script.expected(), script.ring
        assert everything(ring) == expected
        assert len(ring) == len(expected)
        assert [*map(tuple, ring.latest())] == [script.stack(rows, len(rows) - 1)[1] for rows in script.rows]
        if expected:
            batch = read(ring, *ring.draw((1, 20), 0, rng))
            assert set(listed([column[0] for column in batch[:5]])) <= set(expected)


@STORAGES
@pytest.mark.parametrize("ending", ["T", "C"])
@pytest.mark.parametrize(("stack", "horizon"), [(1, 1), (1, 3), (4, 1), (4, 3)])
def test_each_step_of_each_episode_is_replayed_once(storage, stack, horizon, ending):
    script = Script(2, 50, stack, horizon, storage=storage)
    endings = [ending * (step == length - 1) for length in range(1, 9) for step in range(length)]
    for pair in zip(endings, [""] * 35 + [ending], strict=True):
        script.step(pair)
    assert everything(script.ring) == script.expected()
    assert len(script.ring) == 2 * 36


@STORAGES
@pytest.mark.parametrize("capacity", [8, 10])
@pytest.mark.parametrize("beyond", [-2, -1, 0, 1, 8, 10])
def test_saving_and_loading_around_the_wrap(storage, capacity, beyond, tmp_path):
    script = Script(1, capacity, sampler=Prioritized(), storage=storage)
    for _ in range(capacity + beyond):
        script.step([""])
    ring, copy = script.ring, script.make()
    write_archive(tmp_path / "ring.npz", (ring.dump(ring.rows_since(np.zeros(1, int))), ring.index()))
    rows, index = read_archive(tmp_path / "ring.npz")
    copy.load(rows)
    copy.load_index(index)
    assert everything(copy) == script.expected()
    np.testing.assert_equal(*(each.draw((2, 9), 0, np.random.default_rng(0))[0] for each in (ring, copy)))


@given(histories(), st.integers(1, 12))
def test_successive_dumps_add_up_to_the_ring(history, period):
    script = Script(*history[0])
    ring, copy, saved = script.ring, script.make(), np.zeros(script.ring.streams, int)
    for time, endings in enumerate(history[1], 1):
        script.begin() if endings is None else script.step(endings)
        if time % period == 0 or time == len(history[1]):
            copy.load(ring.dump(ring.rows_since(saved)))
            saved = ring.written.copy()
    copy.load_index(ring.index())
    assert everything(copy) == script.expected()


@STORAGES
def test_batches_do_not_change_when_the_ring_does(storage):
    script = Script(1, 4, storage=storage)
    script.step([""])
    latest, batch = script.ring.latest(), read(script.ring, np.array([0]), np.ones(1))
    for _ in range(9):
        script.step([""])
    assert (latest.item(), batch.state.item(), batch.next_state.item(), batch.reward.item()) == (2, 1, 2, 8)


def test_device_frames_are_written_in_place():
    storage = jax.ShapeDtypeStruct((1_000_001, 84 * 84), np.uint8)
    compiled = write_in_place.lower(storage, np.zeros(32, np.int32), ATARI.zeros(32)).compile()
    assert compiled.memory_analysis().alias_size_in_bytes == storage.size
    assert compiled.memory_analysis().temp_size_in_bytes < 1e6


def create(capacity):
    options = {"streams": 2, "stack_size": 4, "horizon": 3, "sampler": Uniform()}
    return ReplayBuffer(capacity).create(ATARI, **options)


def test_an_atari_step_costs_about_one_frame():
    assert 7056 <= create(100).row_bytes < 7080


def test_impossible_capacities_name_the_binding_and_the_size():
    with pytest.raises(InputError, match=r"ReplayBuffer\.max_capacity = 13 .* minimum is 14"):
        create(13)
    with pytest.raises(InputError, match=r"ReplayBuffer\.max_capacity .* 70,710\.0 GB"):
        create(10**10)
