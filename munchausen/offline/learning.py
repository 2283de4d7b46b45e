"""What the offline loop asks of an agent."""

from collections.abc import Callable
from typing import Any, NamedTuple, Protocol, runtime_checkable

import jax
import numpy as np
import optax
from jax import Array

from munchausen.agents.value.actor import AnyActor
from munchausen.datasets.prepared import Split
from munchausen.spec import Tree
from munchausen.storage.metrics import Row

# "params" are what acts and is exported. The loop keeps "updates", their number so far.
State = dict[str, Tree]
Metrics = dict[str, Array]

HELD_OUT_SHARE = 0.05  # By default, where nothing else tells how well a run does.


class Phase(NamedTuple):
    """A kind of update, which is compiled apart. `begin` sees all the data whenever the phase starts."""

    update: Callable[[State, Any, Array], tuple[State, Metrics]]
    begin: Callable[[State, Tree], State] | None = None


class OfflineLearner(Protocol):
    """Pure functions, and the data on the device that they draw from."""

    actor: Any  # What the exported weights describe.
    data: Tree
    rows: np.ndarray  # Each makes one item of a batch.
    held_out_rows: np.ndarray
    passes: int = 1  # About how many times an item goes through the parameters, which tells an update's cost.
    period: int = 0  # The phase changes only at multiples of this many updates.
    notes: tuple[str, ...] = ()  # For the start of the run.

    def init(self, key: Array, given: State) -> State:
        """A new state. `given` holds the "params" to start from, if there are any, and what `pretrained` gave."""

    def batch(self, data: Tree, rows: Array, key: Array) -> Any:
        return data.transitions(rows)

    def update(self, state: State, batch: Any, key: Array) -> tuple[State, Metrics]: ...

    def phase(self, updates: int) -> Phase:
        return Phase(self.update)

    def measure(self, phase: Phase, state: State, batch: Any, key: Array) -> Metrics:
        """The losses on a held-out batch. Under jit, an update whose result is dropped costs nothing."""
        return {name: value for name, value in phase.update(state, batch, key)[1].items() if name.endswith("loss")}

    def pretrained(self) -> State:
        return {}

    def actors(self) -> dict[str, AnyActor]:
        """Each way of acting that is evaluated, by the suffix of its metrics. The first also gets the plain names."""
        return {"": self.actor}

    def attachments(self, state: State) -> dict[str, Tree]:
        return {}

    def watch(self, metrics: dict[str, np.ndarray], memory: dict[str, Any]) -> None:
        """May stop the run, having seen some updates' metrics. `memory` is kept in checkpoints."""
        return

    def conclude(self, row: Row) -> Row:
        """Metrics that follow from the others."""
        return {}


@runtime_checkable
class OfflineAgent(Protocol):
    """It may also have `facts()`: texts by name, which must be the same on a resume, as its settings must."""

    def learner(self, split: Split) -> OfflineLearner: ...


def descend(
    state: State, name: str, optimizer: optax.GradientTransformation, loss: Callable[[Tree], tuple[Array, Any]]
) -> tuple[State, Any]:
    """One step down `loss` for the parameters `state[name]`. Also returns what the loss does besides."""
    grads, besides = jax.grad(loss, has_aux=True)(state[name])
    steps, moments = optimizer.update(grads, state["moments"][name], state[name])
    return state | {
        name: optax.apply_updates(state[name], steps),
        "moments": state["moments"] | {name: moments},
    }, besides


def with_moments(state: State, optimizers: dict[str, optax.GradientTransformation]) -> State:
    return state | {"moments": {name: optimizer.init(state[name]) for name, optimizer in optimizers.items()}}
