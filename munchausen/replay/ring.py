"""The circular buffer: single frames in, stacked n-step transitions out.

Each environment has its own stream of rows, and position p of stream e is row (p · streams + e)
modulo the size. A row gets its observation when that arrives, and its action and reward one step
later. The last observation of a truncated episode therefore keeps a row that never gets an action.
"""

from typing import Any, NamedTuple

import jax
import numpy as np

from munchausen.errors import InputError
from munchausen.replay.frames import Frames, HostFrames
from munchausen.replay.samplers import Sampler
from munchausen.replay.windows import CONTINUED, NO_ACTION, follow, stack_rows
from munchausen.spec import Spec, Tree

_COLUMNS = {"action": np.int32, "reward": np.float32, "outcome": np.int8, "age": np.int32}


class Batch(NamedTuple):
    """Transitions with any leading axes. States are stacks [..., stack, *frame], oldest first."""

    state: Tree
    action: Any
    reward: Any  # Σ γʲ rⱼ over the window's k steps
    discount: Any  # γᵏ, or 0 at a termination
    next_state: Tree
    weight: Any


class Ring:
    """Replay for `streams` environments, of `length` rows each."""

    def __init__(
        self,
        spec: Spec,
        *,
        streams: int,
        length: int,
        stack_size: int,
        horizon: int,
        gamma: float,
        sampler: Sampler,
        storage: type[Frames] = HostFrames,
    ) -> None:
        self.streams, self.length, self.size = streams, length, streams * length
        self.stack_size, self.horizon, self.gamma = stack_size, horizon, gamma
        self.row_bytes = row_bytes(spec)
        self.written = np.zeros(streams, np.int64)  # Rows ever written to each stream.
        self.sampler, self.sampler_state = sampler, sampler.init(self.size)
        self.frames = storage(spec, self.size + 1)  # The extra row stays blank, and pads stacks.
        self._columns = {name: np.zeros(self.size, dtype) for name, dtype in _COLUMNS.items()}
        self._action, self._reward, self._outcome, self._age = self._columns.values()
        self._valid = np.zeros(self.size, bool)
        self._num_valid = 0
        self._all_streams = np.arange(streams)

    def __len__(self) -> int:
        """The number of transitions that can be sampled."""
        return self._num_valid

    def begin(self, observation: Tree) -> None:
        """Starts an episode in every stream. One that was under way counts as truncated."""
        if self.written.any():
            newest = self._newest()
            self._admit((newest[self._age[newest] > 0] - self.streams) % self.size, ended=True)
        self._append(np.ones(self.streams, bool), observation, age=0)

    def add(
        self,
        action: np.ndarray,
        reward: np.ndarray,
        terminated: np.ndarray,
        truncated: np.ndarray,
        successor: Tree,
        observation: Tree,
    ) -> None:
        """Records one step of every stream.

        `successor` is what the action led to, and `observation` what the next action will see.
        They differ only where an episode ended.
        """
        rows, ended = self._newest(), terminated | truncated
        self._action[rows], self._reward[rows] = action, reward
        self._outcome[rows] = CONTINUED + terminated
        self._admit(rows, ended)
        age = self._age[rows] + 1
        if (cut := truncated & ~terminated).any():
            self._append(cut, successor, age)
        self._append(np.ones(self.streams, bool), observation, age * ~ended)

    def latest(self) -> Tree:
        """Each stream's current stack, to act on."""
        return self.frames.read(self._stack_rows(self._newest()))

    def draw(self, shape: tuple[int, int], step: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The sampler's rows and their loss weights, both [batches, batch size]."""
        filled = self._valid[: self.written.max() * self.streams]
        rows, weights = self.sampler.draw(self.sampler_state, filled, shape, step, rng)
        if not self._valid[rows].all():
            raise InputError(f"{type(self.sampler).__name__} drew a row that is not valid.")
        return rows, weights

    def batch(self, rows: np.ndarray, weights: np.ndarray, *, by_reference: bool = False) -> Batch:
        """The transitions that start at `rows`. States given by reference are for `frames.resolve`."""
        reward, steps, terminated = self.windows(rows, self.horizon)
        discount = (self.gamma**steps * ~terminated).astype(np.float32)
        next_rows = self._stack_rows((rows + steps * self.streams) % self.size)
        next_rows[terminated] = self.size  # What follows a termination belongs to another episode.
        fetch = self.frames.refer if by_reference else self.frames.read
        return Batch(fetch(self._stack_rows(rows)), self._action[rows], reward, discount, fetch(next_rows), weights)

    def windows(self, rows: np.ndarray, horizon: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Follows `rows` for up to `horizon` steps: the discounted reward, the steps, and if they terminate."""
        return follow(self._outcome, self._reward, rows, horizon, self.gamma, self.streams)

    def valid_rows(self) -> np.ndarray:
        return np.flatnonzero(self._valid)

    def set_priorities(self, rows: np.ndarray, priorities: np.ndarray) -> None:
        """Updates rows sampled a round ago, skipping those overwritten since."""
        kept = self._valid[rows]
        self.sampler.update(self.sampler_state, rows[kept], priorities[kept])

    def index(self) -> Tree:
        """Everything but the rows themselves, as live arrays."""
        return {"written": self.written, "valid": self._valid, "sampler": self.sampler_state}

    def load_index(self, index: Tree) -> None:
        self.written, self._valid, self.sampler_state = index["written"], index["valid"], index["sampler"]
        self._num_valid = int(self._valid.sum())

    def rows_since(self, written: np.ndarray) -> np.ndarray:
        """The rows changed since the streams held `written` rows. The then newest has had its action since."""
        first = np.maximum(np.maximum(written - 1, self.written - self.length), 0)
        positions = np.arange(first.min(), self.written.max())[:, None]
        rows = (positions * self.streams + self._all_streams) % self.size
        return rows[(positions >= first) & (positions < self.written)]

    def dump(self, rows: np.ndarray) -> Tree:
        """A copy of `rows`, which `load` puts back."""
        columns = {name: column[rows] for name, column in self._columns.items()}
        return {"rows": rows, "frames": self.frames.download(rows)} | columns

    def load(self, dump: Tree) -> None:
        self.frames.write(dump["rows"], dump["frames"])
        for name, column in self._columns.items():
            column[dump["rows"]] = dump[name]

    def _newest(self) -> np.ndarray:
        return ((self.written - 1) * self.streams + self._all_streams) % self.size

    def _stack_rows(self, rows: np.ndarray) -> np.ndarray:
        return stack_rows(self._age, rows, self.stack_size, self.streams)

    def _admit(self, last: np.ndarray, ended: np.ndarray | bool) -> None:
        """Makes valid the rows whose windows the steps at `last` complete."""
        back = np.arange(self.horizon)[:, None]
        rows = (last - back * self.streams) % self.size
        complete = (back <= self._age[last]) & (ended | (back == self.horizon - 1))
        rows = rows[complete & ~self._valid[rows]]
        self._valid[rows] = True
        self._num_valid += len(rows)
        self.sampler.admit(self.sampler_state, rows)

    def _append(self, streams: np.ndarray, observation: Tree, age: np.ndarray | int) -> None:
        """Writes the next row of the streams in the mask."""
        rows = (self._newest() + self.streams) % self.size
        if not streams.all():
            # Every write has one shape: the other streams repeat a chosen stream's write.
            source = np.where(streams, self._all_streams, streams.argmax())
            self.frames.write(rows[source], jax.tree.map(lambda array: array[source], observation))
            rows, age = rows[streams], np.asarray(age)[streams]
        else:
            self.frames.write(rows, observation)
        if self.written.max() >= self.length:
            self._evict(rows)
        self._outcome[rows], self._age[rows] = NO_ACTION, age
        self.written += streams

    def _evict(self, overwritten: np.ndarray) -> None:
        """Makes invalid the rows about to be overwritten, and those whose stacks reach back to them."""
        ahead = np.arange(self.stack_size)[:, None]
        rows = (overwritten + ahead * self.streams) % self.size
        rows = rows[self._valid[rows] & (self._age[rows] >= ahead)]
        self._valid[rows] = False
        self._num_valid -= len(rows)
        self.sampler.evict(self.sampler_state, rows)


def row_bytes(spec: Spec) -> int:
    """The memory that one step takes."""
    columns = sum(np.dtype(dtype).itemsize for dtype in _COLUMNS.values())
    return sum(field.nbytes for field in spec.fields) + columns + 1
