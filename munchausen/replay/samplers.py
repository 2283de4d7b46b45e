"""Samplers choose which rows are replayed: in NumPy for the ring, and in JAX for the compiled loop."""

import dataclasses
import math
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from munchausen.errors import InputError
from munchausen.replay import sum_tree
from munchausen.schedules import Schedule
from munchausen.settings import Checked, Count, NonNegative, Share
from munchausen.spec import Tree, expect_shape

# A dict of NumPy arrays, or of lists of them. It is changed in place and saved with the run.
SamplerState = dict[str, Any]

# The traced sum tree is float32. With masses like these, no row is lost to rounding and no sum overflows.
_LEAST_MASS = 1e-30
_MOST_MASS = 1e15
_UNSEEN_MASS = 1e25

# A row beyond any array. It pads arrays of rows in compiled code, where what is written to it is dropped.
NOWHERE = 2**31 - 1


@runtime_checkable
class Sampler(Protocol):
    """Draws row numbers. The ring tells it whenever a row becomes valid or stops being so.

    To work offline too, it needs a method `traced()` that returns a `TracedSampler`. With a method `compiled()` that
    returns a `CompiledSampler`, a run on a JAX environment is compiled whole. If it has `needs_priorities = True`, a
    learner that reports no priorities is refused.
    """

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


class TracedSampler(Protocol):
    """A sampler as pure functions, for the compiled loop. It must be hashable, as a frozen dataclass is."""

    def init(self, num_rows: int, valid_rows: np.ndarray) -> Tree:
        """The state, which is saved with the run. This alone runs on the host."""

    def update(self, state: Tree, rows: Array, priorities: Array) -> Tree:
        """The state after an update has given these rows new priorities."""

    def draw(
        self, state: Tree, valid_rows: Array, shape: tuple[int, ...], step: Array, key: Array
    ) -> tuple[Array, Array]:
        """Some of the `valid_rows` and their loss weights, both of that shape."""


class ValidRows(NamedTuple):
    """The rows of a ring that can be drawn, in compiled code."""

    mask: Array
    filled: Array  # Only this many rows have been written, and they are the first ones.
    one: Array  # One valid row, to fall back on.


class CompiledSampler(Protocol):
    """A ring's sampler as pure functions of the NumPy form's own state, in 32 bits. It must be hashable."""

    def renew(self, state: Tree, admitted: Array, evicted: Array) -> Tree:
        """The state after one step. Both arrays are padded with `NOWHERE`."""

    def update(self, state: Tree, rows: Array, priorities: Array) -> Tree: ...

    def draw(
        self, state: Tree, valid: ValidRows, shape: tuple[int, int], step: Array, key: Array
    ) -> tuple[Array, Array]: ...


def has_own(sampler: Any, method: str) -> bool:
    """An inherited `traced` or `compiled` does not count, as it would ignore whatever the subclass has changed."""
    return method in vars(type(sampler))


def traced_form(sampler: Any) -> TracedSampler:
    """The sampler for the compiled loop. One that has only a NumPy form is refused."""
    if not has_own(sampler, "traced"):
        raise InputError(
            f"{type(sampler).__name__} draws with NumPy, which works only online: offline, batches are drawn in "
            "compiled code. Bind @Uniform() or @Prioritized(), or give it a method traced()."
        )
    return sampler.traced()


def check_sampler(sampler: Sampler) -> None:
    """Refuses a sampler that does not draw as the protocol says, on a trial state."""
    size = 64
    shape = (2, 3)
    state = sampler.init(size)
    rows = np.arange(size // 2)
    sampler.admit(state, rows)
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

    needs_priorities = False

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

    def traced(self) -> TracedSampler:
        return _TracedUniform()

    def compiled(self) -> CompiledSampler:
        return _CompiledUniform()


@dataclasses.dataclass(frozen=True)
class Prioritized(Checked):
    """P(i) ∝ (priorityᵢ + 1e-10)^exponent, weighted by P(i)^−β over the batch's largest. Schaul et al. 2016.

    A new row gets the largest mass seen so far. β moves linearly from `beta` to 1 over `beta_steps`
    agent steps, or stays where it is if that is 0. If `beta` is a schedule, β follows it alone.

    Args:
        exponent: The paper's α. With 0, rows are drawn uniformly.
        beta: β, the exponent of the importance weights.
        beta_steps: The steps over which β rises to 1, or a share of the run.
    """

    exponent: NonNegative = 0.5
    beta: Share | Schedule = 0.5
    beta_steps: Count = 0

    needs_priorities = True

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
        return rows, self.weights(state["tree"][0][rows], step).astype(np.float32)

    def weights(self, masses: Any, step: Any) -> Any:
        """The loss weights of batches [..., batch size] that were drawn with these masses, in NumPy or JAX."""
        xp = masses.__array_namespace__()
        if callable(self.beta):
            beta = xp.asarray(self.beta(step))
        else:
            progress = xp.minimum(step / self.beta_steps, 1.0) if self.beta_steps else 0.0
            beta = self.beta + (1 - self.beta) * progress
        return (masses.min(-1, keepdims=True) / masses) ** beta

    def traced(self) -> TracedSampler:
        return _TracedPrioritized(self)

    def compiled(self) -> CompiledSampler:
        return _CompiledPrioritized(self)

    def traced_masses(self, priorities: Array) -> Array:
        return ((priorities + 1e-10) ** self.exponent).clip(_LEAST_MASS, _MOST_MASS)

    def traced_draw(self, tree: list[Array], shape: tuple[int, ...], step: Array, key: Array) -> tuple[Array, Array]:
        rows = sum_tree.traced_draw(tree, math.prod(shape), key).reshape(shape)
        return rows, self.weights(tree[0][rows], step)


@dataclasses.dataclass(frozen=True)
class Newest:
    """The `count` rows that were admitted last, in order. If sequences are single steps, those are a rollout."""

    count: int

    def init(self, num_rows: int) -> SamplerState:
        return {"rows": np.zeros(self.count, np.int64)}

    def admit(self, state: SamplerState, rows: np.ndarray) -> None:
        state["rows"] = np.concatenate([state["rows"], rows])[-self.count :]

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
        """A batch of another size, which a hook may ask for, is a random sample of the rollout."""
        rows = state["rows"][None] if shape == (1, self.count) else rng.choice(state["rows"], shape)
        return rows, np.ones(shape, np.float32)

    def compiled(self) -> CompiledSampler:
        return _CompiledNewest()


@dataclasses.dataclass(frozen=True)
class _TracedUniform:
    def init(self, num_rows: int, valid_rows: np.ndarray) -> Tree:
        return ()

    def update(self, state: Tree, rows: Array, priorities: Array) -> Tree:
        return state

    def draw(
        self, state: Tree, valid_rows: Array, shape: tuple[int, ...], step: Array, key: Array
    ) -> tuple[Array, Array]:
        return valid_rows[jax.random.randint(key, shape, 0, len(valid_rows))], jnp.ones(shape)


@dataclasses.dataclass(frozen=True)
class _TracedPrioritized:
    """Its state is the sum tree.

    A data set's rows are all new at once, and no priority is known yet. So a row that has never been drawn outweighs
    all that have: the first pass through the data is uniform, whatever the scale of the loss.
    """

    settings: Prioritized

    def init(self, num_rows: int, valid_rows: np.ndarray) -> Tree:
        return sum_tree.from_leaves(_UNSEEN_MASS * np.bincount(valid_rows, minlength=num_rows))

    def update(self, state: Tree, rows: Array, priorities: Array) -> Tree:
        return sum_tree.traced_assign(state, rows, self.settings.traced_masses(priorities))

    def draw(
        self, state: Tree, valid_rows: Array, shape: tuple[int, ...], step: Array, key: Array
    ) -> tuple[Array, Array]:
        return self.settings.traced_draw(state, shape, step, key)


@dataclasses.dataclass(frozen=True)
class _CompiledUniform:
    def renew(self, state: Tree, admitted: Array, evicted: Array) -> Tree:
        return state

    def update(self, state: Tree, rows: Array, priorities: Array) -> Tree:
        return state

    def draw(
        self, state: Tree, valid: ValidRows, shape: tuple[int, int], step: Array, key: Array
    ) -> tuple[Array, Array]:
        wanted = math.prod(shape)
        rows = jax.random.randint(key, (wanted + wanted // 4,), 0, valid.filled)
        is_valid = valid.mask[rows]
        places = jnp.where(is_valid, is_valid.cumsum() - 1, wanted)
        found = jnp.full(wanted, valid.one).at[places].set(rows, mode="drop")
        # If too few were valid, they are repeated, which leaves every row equally likely.
        return found[jnp.arange(wanted) % jnp.maximum(is_valid.sum(), 1)].reshape(shape), jnp.ones(shape)


@dataclasses.dataclass(frozen=True)
class _CompiledPrioritized:
    settings: Prioritized

    def renew(self, state: Tree, admitted: Array, evicted: Array) -> Tree:
        leaves, *sums = state["tree"]
        leaves = leaves.at[admitted].set(state["largest"], mode="drop").at[evicted].set(0, mode="drop")
        return state | {"tree": sum_tree.traced_sums([leaves, *sums], jnp.concatenate([admitted, evicted]))}

    def update(self, state: Tree, rows: Array, priorities: Array) -> Tree:
        masses = self.settings.traced_masses(priorities)
        largest = jnp.maximum(state["largest"], masses.max())
        return {"tree": sum_tree.traced_assign(state["tree"], rows, masses), "largest": largest}

    def draw(
        self, state: Tree, valid: ValidRows, shape: tuple[int, int], step: Array, key: Array
    ) -> tuple[Array, Array]:
        return self.settings.traced_draw(state["tree"], shape, step, key)


@dataclasses.dataclass(frozen=True)
class _CompiledNewest:
    def renew(self, state: Tree, admitted: Array, evicted: Array) -> Tree:
        return {"rows": jnp.concatenate([state["rows"][len(admitted) :], admitted])}

    def update(self, state: Tree, rows: Array, priorities: Array) -> Tree:
        return state

    def draw(
        self, state: Tree, valid: ValidRows, shape: tuple[int, int], step: Array, key: Array
    ) -> tuple[Array, Array]:
        return state["rows"].reshape(shape), jnp.ones(shape)
