"""Behaviour cloning."""

import dataclasses
from typing import Annotated

import numpy as np
import optax
from jax import Array

from munchausen.agents.direct import DirectActor, DirectAgent, DirectLearner, PolicyPasses
from munchausen.agents.optimizers import LearningRate, Optimizer, with_rate
from munchausen.agents.protocols import POLICY, LearnerState, Report, require_data
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import ItemLoss, bc_loss
from munchausen.replay import Batch, Steps, Window
from munchausen.replay.dataset import DeviceReplay
from munchausen.schedules import Clock
from munchausen.settings import Range
from munchausen.spec import Spec, Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class Bc(DirectAgent):
    """Imitates the `top_share` of the episodes by return (Chen et al. 2021 call that %BC).

    Args:
        learning_rate: Adam's rate.
        optimizer: Any optax optimiser, in place of Adam.
        top_share: The share of the episodes that is imitated, the best first.
    """

    needs_rewards = False

    learning_rate: LearningRate = 3e-4
    optimizer: Optimizer | None = None
    top_share: Annotated[float, Range(0, 1, strict=True)] = 1.0

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "BcLearner":
        require_data(self, data)
        return BcLearner(self, spec)

    def replay(self, data: PreparedDataset, window: Window) -> DeviceReplay:
        if self.top_share == 1:
            return super().replay(data, window)
        ranked = data.ranked("Bc.top_share")
        top = ranked[: max(round(self.top_share * len(ranked)), 1)]
        replay = data.replay(window, self.sampler, only=np.isin(np.arange(len(data.episodes)), top))
        mean = data.episodes.returns()[top].mean()
        return replay.replace(notes=(f"Cloning the best {len(top):,} episode(s), whose mean return is {mean:,.2f}.",))


class BcLearner(DirectLearner):
    def __init__(self, agent: Bc, spec: Spec) -> None:
        optimizer = agent.optimizer or with_rate(agent.learning_rate, optax.adam)
        super().__init__(agent, DirectActor(agent.network(spec, spec.num_actions)), {POLICY: optimizer})
        # Only an extra loss can have a use for the next state.
        self.window = agent.window()._replace(states="ends" if agent.extra_losses else "first")

    def init(self, key: Array, params: Tree = None) -> LearnerState:
        return self.new_state({POLICY: params or self.actor.network.init_params(key)})

    def batch(self, steps: Steps, clock: Clock) -> Batch:
        return steps.n_step_return(1.0)

    def update(self, state: LearnerState, steps: Steps, clock: Clock, key: Array) -> tuple[LearnerState, Report]:
        batch = self.batch(steps, clock)

        def loss(passes: PolicyPasses) -> ItemLoss:
            error = bc_loss(passes.action(batch.state), batch.action)
            return ItemLoss(error, priority=error)

        return self.update_policy(state, loss, batch, clock, key, metric="loss")
