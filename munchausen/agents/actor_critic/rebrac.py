"""ReBRAC (Tarasov et al. 2023)."""

import dataclasses

import jax.numpy as jnp
from jax import Array

from munchausen.agents.actor_critic.td3_bc import Td3, Td3Learner
from munchausen.agents.direct import PolicyPasses
from munchausen.agents.optimizers import LearningRate
from munchausen.agents.protocols import LearnerState
from munchausen.datasets.prepared import PreparedDataset
from munchausen.losses import rebrac_actor_loss
from munchausen.replay import Batch
from munchausen.settings import NonNegative
from munchausen.spec import Spec


@dataclasses.dataclass(frozen=True, kw_only=True)
class Rebrac(Td3):
    """TD3, in which the actor and the backup each pay for their squared distance from the logged action.

    Args:
        actor_penalty: The paper's β₁, the weight of that distance in the actor's loss.
        critic_penalty: The paper's β₂, its weight in the backup.
    """

    actor_penalty: NonNegative = 0.1
    critic_penalty: NonNegative = 0.01
    actor_learning_rate: LearningRate = 1e-3
    critic_learning_rate: LearningRate = 1e-3

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> "RebracLearner":
        return RebracLearner(self, spec)


class RebracLearner(Td3Learner):
    agent: Rebrac

    def __init__(self, agent: Rebrac, spec: Spec) -> None:
        super().__init__(agent, spec)
        self.window = self.window._replace(trajectory=max(self.window.trajectory, 2))  # For the next logged action.

    def next_cost(self, batch: Batch, next_action: Array) -> Array:
        """No action was logged after a time-out, so there is nothing to pay there."""
        distance = jnp.square(next_action - batch.trajectory.action[:, 1]).sum(-1)
        return self.agent.critic_penalty * batch.trajectory.has_step[:, 1] * distance

    def actor_loss(self, state: LearnerState, passes: PolicyPasses, batch: Batch) -> Array:
        action = passes.action(batch.state)
        return rebrac_actor_loss(passes.q(batch.state, action), action, batch.action, self.agent.actor_penalty)
