"""Samplers choose which rows of the ring are replayed."""

import dataclasses
from typing import Any, Protocol, runtime_checkable

import numpy as np

from munchausen.errors import InputError
from munchausen.replay import sum_tree
from munchausen.settings import Checked, Count, NonNegative, Share
from munchausen.spec import expect_shape

# A dict of NumPy arrays, or of lists of them. It is changed in place and saved with the run.
SamplerState = dict[str, Any]


@runtime_checkable
class Sampler(Protocol):
    """Draws row numbers. The ring tells it whenever a row becomes valid or stops being so."""

    def init(self, num_rows: int) -> SamplerState: ...

    def admit(self, state: SamplerState, rows: np.ndarray) -> None: ...

    def evict(self, state: SamplerState, rows: np.ndarray) -> None: ...

    def update(self, state: SamplerState, rows: np.ndarray, priorities: np.ndarray) -> None: ...

    def draw(
        self,
        state: SamplerState,
        valid: np.ndarray,
        shape: tuple[int, int],
        step: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        """Rows at which `valid` is true, and their loss weights, both [batches, batch size].

        `valid` covers only the rows that have been written so far, which are the first ones.
        """


def check_sampler(sampler: Sampler) -> None:
    """Refuses a sampler that does not draw as the protocol says, on a trial state."""
    size, shape = 64, (2, 3)
    state = sampler.init(size)
    sampler.admit(state, rows := np.arange(size // 2))
    sampler.update(state, rows, np.ones(len(rows), np.float32))
    sampler.evict(state, rows[:1])
    drawn: Any = sampler.draw(state, rows > 0, shape, 0, np.random.default_rng(0))
    if not (isinstance(drawn, tuple) and len(drawn) == 2):
        raise InputError(f"{type(sampler).__name__}.draw must return a pair: rows and weights.")
    for values in drawn:
        expect_shape(sampler, "rows and weights [batches, batch size]", values, shape)


@dataclasses.dataclass(frozen=True)
class Uniform:
    """Every valid row is equally likely."""

    def init(self, num_rows: int) -> SamplerState:
        return {}

    def admit(self, state: SamplerState, rows: np.ndarray) -> None:
        pass

    def evict(self, state: SamplerState, rows: np.ndarray) -> None:
        pass

    def update(self, state: SamplerState, rows: np.ndarray, priorities: np.ndarray) -> None:
        pass

    def draw(
        self,
        state: SamplerState,
        valid: np.ndarray,
        shape: tuple[int, int],
        step: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        wanted = shape[0] * shape[1]
        rows = rng.integers(len(valid), size=wanted + wanted // 4)
        rows = rows[valid[rows]][:wanted]
        if len(rows) < wanted:  # Many rows are invalid: the ring is nearly empty, or episodes are tiny.
            rows = np.concatenate([rows, rng.choice(np.flatnonzero(valid), wanted - len(rows))])
        return rows.reshape(shape), np.ones(shape, np.float32)


@dataclasses.dataclass(frozen=True)
class Prioritized(Checked):
    """P(i) ∝ (priorityᵢ + 1e-10)^exponent, weighted by P(i)^−β over the batch's largest. Schaul et al. 2016.

    A new row gets the largest mass seen so far. β moves linearly from `beta` to 1 over `beta_steps`
    agent steps, or stays where it is if that is 0.
    """

    exponent: NonNegative = 0.5
    beta: Share = 0.5
    beta_steps: Count = 0

    def init(self, num_rows: int) -> SamplerState:
        return {"tree": sum_tree.create(num_rows), "largest": np.ones(())}

    def admit(self, state: SamplerState, rows: np.ndarray) -> None:
        sum_tree.assign(state["tree"], rows, state["largest"])

    def evict(self, state: SamplerState, rows: np.ndarray) -> None:
        sum_tree.assign(state["tree"], rows, 0.0)

    def update(self, state: SamplerState, rows: np.ndarray, priorities: np.ndarray) -> None:
        masses = (priorities.astype(np.float64) + 1e-10) ** self.exponent
        state["largest"][...] = masses.max(initial=state["largest"])
        sum_tree.assign(state["tree"], rows, masses)

    def draw(
        self,
        state: SamplerState,
        valid: np.ndarray,
        shape: tuple[int, int],
        step: int,
        rng: np.random.Generator,
    ) -> tuple[np.ndarray, np.ndarray]:
        rows = sum_tree.find(state["tree"], rng.random(shape[0] * shape[1])).reshape(shape)
        progress = min(step / self.beta_steps, 1.0) if self.beta_steps else 0.0
        masses = state["tree"][0][rows]
        weights = (masses.min(1, keepdims=True) / masses) ** (self.beta + (1 - self.beta) * progress)
        return rows, weights.astype(np.float32)
