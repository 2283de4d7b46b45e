"""A target operator of one's own. Train it with `munchausen train examples/expected_sarsa.gin CartPole-v1`."""

import dataclasses

from jax import Array

from munchausen.losses import Backup, QValues, greedy_policy


@dataclasses.dataclass(frozen=True)
class ExpectedSarsa:
    """Backs up the ε-greedy policy instead of the greedy one. Van Seijen et al. 2009."""

    epsilon: float = 0.05

    def __call__(self, q: QValues, action: Array) -> Backup:
        num_actions = q.target_next.shape[-1]
        return Backup(weights=(1 - self.epsilon) * greedy_policy(q.target_next) + self.epsilon / num_actions)
