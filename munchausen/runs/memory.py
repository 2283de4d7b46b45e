"""Refuses a run that cannot fit in memory, where XLA would hang or the system would kill it."""

import math
from collections.abc import Iterator
from typing import Any

import jax

from munchausen.errors import InputError
from munchausen.machine import usable_memory
from munchausen.replay.buffer import device_memory
from munchausen.spec import Tree
from munchausen.storage.trees import named_leaves

_NETWORK_SIZES = "Mlp.hidden_sizes, Hidden.sizes, ConvNet.filters, or Transformer.width and num_layers"


def tree_bytes(shapes: Tree) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def check_memory(state_shapes: Tree, temporary_bytes: int, batch: str) -> None:
    """`temporary_bytes` is at least what an update needs besides the state. `batch` is the binding of its size."""
    if device_memory():
        state_needs = tree_bytes(state_shapes)
        room, place = device_memory(), "free on the accelerator"
    else:  # A checkpoint is written from a copy of the state, which shares a CPU's memory with it.
        state_needs = 2 * tree_bytes(state_shapes)
        room, place = usable_memory(), "on this machine"

    if state_needs > room:
        params = {name: leaf for name, leaf in named_leaves(state_shapes).items() if name.startswith("params/")}
        name = max(params, key=lambda name: params[name].size)
        raise InputError(
            f"The networks and their optimiser need {state_needs / 1e9:,.1f} GB of memory, and there are "
            f"{room / 1e9:,.1f} GB {place}. The largest array is {name.removeprefix('params/')}, of shape "
            f"{params[name].shape}. Bind smaller networks: {_NETWORK_SIZES}."
        )
    if state_needs + temporary_bytes > room:
        raise InputError(
            f"An update at {batch} needs at least {(state_needs + temporary_bytes) / 1e9:,.1f} GB of memory, and there "
            f"are {room / 1e9:,.1f} GB {place}. Bind a smaller batch, a shorter context for a transformer, "
            f"or smaller networks: {_NETWORK_SIZES}."
        )


def largest_product(program: Any) -> int:
    """The bytes of the largest matrix product or convolution in a jaxpr: a lower bound that needs no compiling."""
    return max((tree_bytes(product.outvars[0].aval) for product, _ in _products(program)), default=0)


def multiplications(program: Any) -> int:
    """About how many a jaxpr's products and convolutions make. A loop whose length is not known counts once."""
    total = 0
    for product, repeats in _products(program):
        kernel = product.invars[1].aval
        axes = product.params["dimension_numbers"]
        if product.primitive.name == "dot_general":
            per_output = math.prod(kernel.shape[axis] for axis in axes[0][1])
        else:
            per_output = kernel.size // kernel.shape[axes.rhs_spec[0]]
        total += repeats * per_output * product.outvars[0].aval.size
    return total


def _products(program: Any, repeats: int = 1) -> Iterator[tuple[Any, int]]:
    """Each matrix product and convolution in a jaxpr, with the number of times that it runs."""
    for equation in program.eqns:
        if equation.primitive.name in ("dot_general", "conv_general_dilated"):
            yield equation, repeats
        for inner in equation.params.values():
            if hasattr(inner, "eqns"):
                yield from _products(inner, repeats * equation.params.get("length", 1))
