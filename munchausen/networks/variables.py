"""Runs a Flax module that may hold variables without a gradient, as batch norm does, and may use dropout.

Such variables sit among a network's parameters, under `VARIABLES`, so that they travel with them into target
networks, checkpoints and exports. An optimiser sees only the rest.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
from jax import Array

from munchausen.errors import InputError
from munchausen.spec import Tree

VARIABLES = "variables"


def as_params(collections: Tree) -> Tree:
    """One tree from the collections that a module's `init` returns."""
    variables = {name: collection for name, collection in collections.items() if name != "params"}
    params = collections.get("params", {})
    return params | {VARIABLES: variables} if variables else params


def only_params(collections: Tree, owner: str) -> Tree:
    """The parameters of a module in a place where nothing would update any other variables."""
    others = sorted(collections.keys() - {"params"})
    if others:
        raise InputError(f"{owner} has variables in {others}, as batch norm does. It may have only parameters.")
    return collections.get("params", {})


def apply(
    module: nn.Module,
    params: Tree,
    *inputs: Any,
    method: str | None = None,
    training_key: Array | None = None,
    noise_key: Array | None = None,
) -> tuple[Any, Tree]:
    """The module's output, and `params` with any variables as this pass leaves them.

    With a `training_key` it is a training pass: dropout is on, and the variables may change. Noisy layers draw their
    noise only with a `noise_key`.
    """
    variables = params.get(VARIABLES, {})
    collections = {"params": without(VARIABLES, params), **variables}
    rngs = {name: key for name, key in (("dropout", training_key), ("noise", noise_key)) if key is not None}
    if not variables or training_key is None:
        return module.apply(collections, *inputs, method=method, rngs=rngs), params
    output, changed = module.apply(collections, *inputs, method=method, rngs=rngs, mutable=list(variables))
    return output, params | {VARIABLES: changed}


def without(name: str, tree: Tree) -> Tree:
    """The tree without the entry `name` in any of its dicts."""
    holds_it = _holds(name)
    return jax.tree.map(
        lambda node: {key: node[key] for key in node if key != name} if holds_it(node) else node, tree, is_leaf=holds_it
    )


def put_back(name: str, tree: Tree, original: Tree) -> Tree:
    """The inverse of `without`: the tree with the entries `name` that `original` has."""
    holds_it = _holds(name)
    return jax.tree.map(lambda old, new: old | new if holds_it(old) else new, original, tree, is_leaf=holds_it)


def _holds(name: str) -> Callable[[Any], bool]:
    return lambda node: isinstance(node, dict) and name in node
