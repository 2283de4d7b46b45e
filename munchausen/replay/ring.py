"""The circular buffer: single frames in, sequences of steps out.

Each environment has its own stream of rows, and position p of stream e is row (p · streams + e)
modulo the size. A row gets its observation when that arrives, and its action and reward one step
later. The last observation of a truncated episode therefore keeps a row that never gets an action.
"""

from typing import Any, Self

import jax
import numpy as np

from munchausen.errors import InputError
from munchausen.replay.frames import Frames, HostFrames
from munchausen.replay.samplers import Sampler
from munchausen.replay.steps import CONTINUED, NO_ACTION, Columns, Steps, Window, read_steps, stack_rows
from munchausen.schedules import Clock
from munchausen.spec import Spec, Tree


class Ring:
    """A replay that the host loop adds to.

    Args:
        spec: The environment's observations and actions.
        streams: The number of environments.
        length: The rows that each environment has.
        stack_size: The frames in a state.
        horizon: The steps in the longest sequence that will be read. A row can be drawn once that many steps have
            followed it, or its episode has ended.
        sampler: Chooses among the rows that can be drawn.
        storage: Where the frames are kept.
        state_size: The numbers in the state of a recurrent actor, which each row then keeps.
    """

    def __init__(
        self,
        spec: Spec,
        *,
        streams: int,
        length: int,
        stack_size: int,
        horizon: int,
        sampler: Sampler,
        storage: type[Frames] = HostFrames,
        state_size: int = 0,
    ) -> None:
        self.streams = streams
        self.length = length
        self.size = streams * length
        self.stack_size = stack_size
        self.horizon = horizon
        self.row_bytes = row_bytes(spec)
        self.written = np.zeros(streams, np.int64)  # Rows ever written to each stream.
        self.sampler = sampler
        self.sampler_state = sampler.init(self.size)
        self.frames = storage(spec, self.size + 1)  # The extra row stays blank, and pads stacks.
        self.columns = blank_columns(spec, self.size, state_size)
        self._action, self._reward, self._outcome, self._age, self._is_random, self._recurrent_state = self.columns
        self._valid = np.zeros(self.size, bool)
        self._num_valid = 0
        self._all_streams = np.arange(streams)

    def __len__(self) -> int:
        """The number of rows that can be drawn."""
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
        is_random: np.ndarray | bool = False,
        recurrent_state: np.ndarray | None = None,
    ) -> None:
        """Records one step of every stream.

        `successor` is what the action led to, and `observation` what the next action will see.
        They differ only where an episode ended.
        """
        rows = self._newest()
        ended = terminated | truncated
        self._action[rows] = action
        self._is_random[rows] = is_random
        if recurrent_state is not None:
            self._recurrent_state[rows] = recurrent_state
        self._reward[rows] = reward
        self._outcome[rows] = CONTINUED + terminated
        self._admit(rows, ended)
        age = self._age[rows] + 1
        timed_out = truncated & ~terminated
        if timed_out.any():
            self._append(timed_out, successor, age)
        self._append(np.ones(self.streams, bool), observation, age * ~ended)

    def latest(self) -> Tree:
        """Each stream's current stack."""
        return self.frames.read(stack_rows(self._age, self._newest(), self.stack_size, self.streams))

    def draw(self, shape: tuple[int, int], step: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The sampler's rows and their loss weights, both [batches, batch size]."""
        filled = self._valid[: self.written.max() * self.streams]
        rows, weights = self.sampler.draw(self.sampler_state, filled, shape, step, rng)
        if not self._valid[rows].all():
            raise InputError(f"{type(self.sampler).__name__} drew a row that is not valid.")
        return rows, weights

    def steps(
        self,
        rows: np.ndarray,
        weights: np.ndarray,
        window: Window,
        clock: Clock,
        random: Any = None,
        *,
        by_reference: bool = False,
    ) -> Steps:
        """The sequences that start at `rows`. States that are given `by_reference` are for `frames.resolve`."""
        read_frames = self.frames.refer if by_reference else self.frames.read
        return read_steps(self.columns, read_frames, rows, weights, window, clock, self.streams)

    def valid_rows(self) -> np.ndarray:
        return np.flatnonzero(self._valid)

    def set_priorities(self, rows: np.ndarray, priorities: np.ndarray) -> Self:
        """Updates rows sampled a round ago, skipping those overwritten since."""
        kept = self._valid[rows]
        self.sampler.update(self.sampler_state, rows[kept], priorities[kept])
        return self

    def index(self) -> Tree:
        """Everything but the rows themselves, as live arrays."""
        return {"written": self.written, "valid": self._valid, "sampler": self.sampler_state}

    def load_index(self, index: Tree) -> None:
        self.written = index["written"]
        self._valid = index["valid"]
        self.sampler_state = index["sampler"]
        self._num_valid = int(self._valid.sum())

    def rows_since(self, written: np.ndarray) -> np.ndarray:
        """The rows that have changed since the streams held `written` rows.

        They include the row that was the newest at that time, which has since been given its action.
        """
        first = np.maximum(np.maximum(written - 1, self.written - self.length), 0)
        positions = np.arange(first.min(), self.written.max())[:, None]
        rows = (positions * self.streams + self._all_streams) % self.size
        return rows[(positions >= first) & (positions < self.written)]

    def dump(self, rows: np.ndarray) -> Tree:
        """A copy of `rows`, which `load` puts back."""
        columns = {name: column[rows] for name, column in self._named_columns().items()}
        return {"rows": rows, "frames": self.frames.download(rows)} | columns

    def load(self, dump: Tree) -> None:
        self.frames.write(dump["rows"], dump["frames"])
        for name, column in self._named_columns().items():
            column[dump["rows"]] = dump[name]

    def _named_columns(self) -> dict[str, np.ndarray]:
        return {name: column for name, column in self.columns._asdict().items() if column is not None}

    def _newest(self) -> np.ndarray:
        return ((self.written - 1) * self.streams + self._all_streams) % self.size

    def _admit(self, last: np.ndarray, ended: np.ndarray | bool) -> None:
        """Makes valid the rows whose sequences the steps at `last` complete."""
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
            rows = rows[streams]
            age = np.asarray(age)[streams]
        else:
            self.frames.write(rows, observation)
        if self.written.max() >= self.length:
            self._evict(rows)
        self._outcome[rows] = NO_ACTION
        self._age[rows] = age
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
    columns = sum(column.nbytes for column in jax.tree.leaves(blank_columns(spec, 1)))
    return sum(field.nbytes for field in spec.fields) + columns + 1


def blank_columns(spec: Spec, size: int, state_size: int = 0) -> Columns:
    action = np.zeros((size, spec.num_actions), np.float32) if spec.continuous else np.zeros(size, np.int32)
    columns = Columns(action, *(np.zeros(size, dtype) for dtype in (np.float32, np.int8, np.int32, bool)))
    return columns._replace(recurrent_state=np.zeros((size, state_size), np.float32)) if state_size else columns
