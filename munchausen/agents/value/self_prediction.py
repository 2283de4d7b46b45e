"""SPR's extra loss: the network predicts its own features of the next states. Schwarzer et al. 2021."""

import inspect

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax import Array

from munchausen.agents.protocols import Metrics
from munchausen.agents.value.forward import Forward, Passes
from munchausen.errors import InputError
from munchausen.losses.offline import unit
from munchausen.networks import Conv
from munchausen.networks.layers import INITIALIZERS, CheckedModule
from munchausen.networks.torsos import rescaled
from munchausen.replay import Batch
from munchausen.schedules import Schedule
from munchausen.settings import NonNegative, PositiveCount


class SelfPrediction(CheckedModule):
    """A transition model rolls the online features forward, and they are compared with the target network's.

    Both go through their network's first hidden layer, and the prediction through one more. The loss is their squared
    distance at unit length, averaged over the `trajectory_length` next states. It is 0 past the episode's end.

    Args:
        weight: The term's weight in the loss.
        trajectory_length: How many next states are predicted.
    """

    weight: NonNegative | Schedule = 5.0
    trajectory_length: PositiveCount = 5

    @nn.compact
    def __call__(self, passes: Passes, batch: Batch, key: Array) -> tuple[Array, Metrics]:
        online = passes.online
        network = online.network
        if network.core:
            raise InputError("SelfPrediction is not for a recurrent Agent.core, whose features depend on a history.")
        trajectory = batch.trajectory
        transition = Transition(name="transition")
        latent = _unflattened(online).astype(jnp.float32)
        latents = []
        for action in trajectory.action.T:
            latent = transition(latent, jax.nn.one_hot(action, network.spec.num_actions))
            latents.append(latent)
        projected = network.project(online.params, jnp.stack(latents, axis=1).reshape(trajectory.action.size, -1))
        predicted = nn.Dense(projected.shape[-1], kernel_init=INITIALIZERS["xavier"], name="predictor")(projected)

        next_states = jax.tree.map(lambda states: states[:, 1:].reshape(-1, *states.shape[2:]), trajectory.state)
        target = passes.target.on_states(next_states, key)
        distance = jnp.square(unit(predicted) - unit(network.project(target.params, target.features))).sum(-1)
        loss = jnp.where(trajectory.has_state[:, 1:], distance.reshape(trajectory.action.shape), 0).mean(-1)
        return loss, {"self_prediction_loss": loss}


class Transition(nn.Module):
    """The next features, from these and a one-hot action: by two 3 × 3 convolutions, or dense layers for a vector."""

    @nn.compact
    def __call__(self, latent: Array, action: Array) -> Array:
        width = latent.shape[-1]
        is_map = latent.ndim == 4
        if is_map:
            action = jnp.broadcast_to(action[:, None, None], (*latent.shape[:-1], action.shape[-1]))
        x = jnp.concatenate([latent, action], axis=-1)
        for _ in range(2):
            x = nn.relu(Conv(width, 3)(x) if is_map else nn.Dense(width, kernel_init=INITIALIZERS["xavier"])(x))
        return rescaled(x)


def _unflattened(forward: Forward) -> Array:
    """The features as a map [batch, h, w, channels], if they are those of one image and the torso tells its shape."""
    torso = forward.network.torso
    has_maps = "as_maps" in inspect.signature(torso.__call__).parameters  # A subclass may have its own call.
    shapes = torso.map_shapes(forward.inputs) if has_maps else []
    return forward.features.reshape(-1, *shapes[0]) if len(shapes) == 1 else forward.features
