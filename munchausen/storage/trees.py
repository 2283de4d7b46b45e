"""Converts between pytrees and flat dicts of named NumPy arrays."""

import jax
import numpy as np

from munchausen.errors import InputError, RunError
from munchausen.spec import Tree


def to_named(tree: Tree) -> dict[str, np.ndarray]:
    """Copies of the leaves by path; a view of a JAX array would keep it from being donated."""
    return {
        name: np.array(jax.random.key_data(leaf) if _is_key(leaf) else leaf)
        for name, leaf in named_leaves(tree).items()
    }


def finite_copy(state: Tree, step: int) -> dict[str, np.ndarray]:
    """`to_named` of a learner's state, unless learning has diverged."""
    arrays = to_named(state)
    for name, array in arrays.items():
        if array.dtype.kind == "f" and np.isnan(array).any() | ("params/" in name and np.isinf(array).any()):
            raise RunError(f"Learning diverged at step {step:,}: non-finite values in {name}.")
    return arrays


def from_named(arrays: dict[str, np.ndarray], like: Tree) -> Tree:
    """The inverse of `to_named`, for a tree with the structure and shapes of `like`."""
    wanted = named_leaves(like)
    leaves = []
    for name in [*wanted, *arrays.keys() - wanted.keys()]:
        array: Tree = arrays.get(name)
        leaf = wanted.get(name)
        if array is not None and leaf is not None:
            # NumPy's files know bfloat16 only as two raw bytes, hence the view.
            array = jax.random.wrap_key_data(array) if _is_key(leaf) else array.view(leaf.dtype)
        stored, needed = ("absent" if each is None else each.shape for each in (array, leaf))
        if stored != needed:
            raise InputError(f"The stored weights do not fit: {name} is {stored} there and {needed} here.")
        leaves.append(array)
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def named_leaves(tree: Tree) -> dict[str, Tree]:
    paths = jax.tree.leaves_with_path(tree)
    return {jax.tree_util.keystr(path, simple=True, separator="/"): leaf for path, leaf in paths}


def _is_key(leaf: Tree) -> bool:
    return jax.dtypes.issubdtype(leaf.dtype, jax.dtypes.prng_key)
