"""Refuses an offline run that cannot fit in memory, where XLA would hang or the system would kill it."""

import jax

from munchausen.errors import InputError
from munchausen.machine import usable_memory
from munchausen.offline.learning import State
from munchausen.replay.buffer import device_memory
from munchausen.runs.storage.trees import named_leaves

_NETWORK_SIZES = "Mlp.hidden_sizes, Hidden.sizes, ConvNet.filters, or Transformer.width and num_layers"


def check_memory(state_shapes: State, batch_size: int, temporary_bytes: int) -> None:
    """`temporary_bytes` is what an update needs besides the state, or a lower bound on that."""
    state_bytes = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(state_shapes))
    if device_memory():
        state_needs, room, place = state_bytes, device_memory(), "free on the accelerator"
    else:  # A checkpoint is written from a copy of the state, which shares a CPU's memory with it.
        state_needs, room, place = 2 * state_bytes, usable_memory(), "on this machine"

    if state_needs > room:
        name, largest = max(named_leaves(state_shapes["params"]).items(), key=lambda item: item[1].size)
        raise InputError(
            f"The networks and their optimiser need {state_needs / 1e9:,.1f} GB of memory, and there are "
            f"{room / 1e9:,.1f} GB {place}. The policy's largest array is {name}, of shape {largest.shape}. "
            f"Bind smaller networks: {_NETWORK_SIZES}."
        )
    if state_needs + temporary_bytes > room:
        raise InputError(
            f"An update at OfflineRunner.batch_size = {batch_size:,} needs at least "
            f"{(state_needs + temporary_bytes) / 1e9:,.1f} GB of memory, and there are {room / 1e9:,.1f} GB {place}. "
            "Bind a smaller batch, a shorter DecisionTransformer.context or LanguageModel.context, "
            f"or smaller networks: {_NETWORK_SIZES}."
        )
