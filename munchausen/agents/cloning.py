"""Behaviour cloning."""

import dataclasses
from typing import Annotated

import numpy as np
import optax
from jax import Array

from munchausen.datasets.prepared import Split, Table
from munchausen.losses import bc_loss
from munchausen.offline.baselines.actor import DirectActor
from munchausen.offline.baselines.networks import Baseline
from munchausen.offline.learning import Metrics, OfflineLearner, State, descend, with_moments
from munchausen.settings import Positive, Range
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bc(Baseline):
    """Imitates the `top_share` of the episodes by return (Chen et al. 2021 call that %BC)."""

    learning_rate: Positive = 3e-4
    top_share: Annotated[float, Range(0, 1, strict=True)] = 1.0

    def learner(self, split: Split) -> OfflineLearner:
        return _Learner(self, split)


class _Learner(OfflineLearner):
    def __init__(self, agent: Bc, split: Split) -> None:
        self.actor = DirectActor(agent.network(split.spec, split.spec.num_actions))
        self.data, self._optimizer = split.table(agent.stack_size), optax.adam(agent.learning_rate)
        self.rows, self.held_out_rows = split.step_rows()
        if agent.top_share < 1:
            episodes, ranked = split.episodes, split.ranked("Bc.top_share")
            top = ranked[: max(round(agent.top_share * len(ranked)), 1)]
            self.rows, mean = episodes.step_rows(np.isin(np.arange(len(episodes)), top)), episodes.returns()[top].mean()
            self.notes = (f"Cloning the best {len(top):,} episode(s), whose mean return is {mean:,.2f}.",)

    def init(self, key: Array, given: State) -> State:
        return with_moments({"params": self.actor.network.fresh(key)} | given, {"params": self._optimizer})

    def batch(self, data: Table, rows: Array, key: Array) -> tuple[Tree, Array]:
        return data.stacks(rows), data.actions[rows]

    def update(self, state: State, batch: tuple[Tree, Array], key: Array) -> tuple[State, Metrics]:
        def loss(params: Tree) -> tuple[Array, Metrics]:
            value = bc_loss(self.actor.predict(params, batch[0]), batch[1]).mean()
            return value, {"loss": value}

        return descend(state, "params", self._optimizer, loss)
