"""A data set that an online run mixes into each of its batches."""

from typing import Self

import flax.struct
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.datasets import Dataset
from munchausen.datasets.action_spaces import check_given
from munchausen.datasets.fitting import fit
from munchausen.datasets.prepared import PreparedDataset
from munchausen.envs.batch import AnyEnvs
from munchausen.errors import InputError
from munchausen.replay import Steps, Uniform, Window
from munchausen.replay.dataset import DatasetReplay
from munchausen.runs.experiment import Experiment
from munchausen.schedules import Clock


def open_demonstrations(experiment: Experiment, envs: AnyEnvs) -> PreparedDataset | None:
    """The episodes that `Runner.demonstrations` names, if any, checked against the environment's spaces."""
    runner = experiment.runner
    if runner.demonstrations is None:
        return None
    dataset = experiment.demonstrations or Dataset(runner.demonstrations)
    episodes = dataset.open(envs.time_limit)
    episodes.require_rewards("Runner.demonstrations")
    owner = experiment.environment.name
    check_given(dataset.actions, envs.spec, owner)
    fitted = fit(episodes, envs.spec, owner, f"those of {owner} are", clip_actions=dataset.clip_actions)
    return PreparedDataset.of(fitted, clip_rewards=runner.clip_rewards)


class Demonstrations(flax.struct.PyTreeNode):
    """The data on the device, of which `count` sequences go into each batch."""

    replay: DatasetReplay
    window: Window = flax.struct.field(pytree_node=False)
    count: int = flax.struct.field(pytree_node=False)

    @classmethod
    def of(cls, data: PreparedDataset, window: Window, batch_size: int, share: float) -> Self:
        if window.rollout:
            raise InputError("Runner.demonstrations is for agents with a replay, and this one has Agent.rollout.")
        count = round(share * batch_size)
        if not 0 < count < batch_size:
            raise InputError(
                f"Runner.demonstration_share = {share:g} gives {count} of a batch's {batch_size} items to the "
                "demonstrations. They and the replay each need at least one."
            )
        return cls(data.replay(window, Uniform()), window, count)

    def added_to(self, steps: Steps, clock: Clock, key: Array) -> Steps:
        """The replay's `steps`, and then the data's. Those weigh as much as the replay's do on average."""
        rows, weights = self.replay.draw((self.count,), clock.steps, key)
        shown = self.replay.steps(rows, weights * steps.weight.mean(), self.window, clock)._replace(extras=steps.extras)
        return jax.tree.map(lambda own, more: jnp.concatenate([own, more.astype(own.dtype)]), steps, shown)
