"""Fits the small networks that the estimators need, each to some of a log's rows."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import optax
import tqdm
from jax import Array

from munchausen.datasets.prepared import PreparedDataset
from munchausen.machine import cpu_threads
from munchausen.networks import ConvNet, Mlp, Network
from munchausen.replay import Uniform, Window
from munchausen.replay.dataset import DatasetReplay
from munchausen.replay.frames import read_flat
from munchausen.replay.steps import stack_rows
from munchausen.spec import Tree

BATCH_SIZE = 128
_HIDDEN_SIZES = (64, 64)
_LEARNING_RATE = 3e-3
_WEIGHT_DECAY = 0.01
_TARGET_RATE = 0.05
_UPDATES_PER_CALL = 100
_ROWS_AT_ONCE = 1_024
# More passes over a small log would learn its noise.
_PASSES = 20
_MOST_UPDATES = 2_000

# From the parameters, their slow average, the data, a batch's rows and a key.
Loss = Callable[[Tree, Tree, Tree, Array, Array], Array]


def small_network(data: PreparedDataset, stack_size: int, outputs: int) -> Network:
    return Network(data.spec, stack_size, ConvNet(), Mlp(_HIDDEN_SIZES), outputs)


def on_device(data: PreparedDataset) -> DatasetReplay:
    return data.replay(Window(states="first"), Uniform())


def states_at(replay: DatasetReplay, rows: Array, stack_size: int) -> Tree:
    return read_flat(replay.spec, replay.frames, stack_rows(replay.columns.age, rows, stack_size))


def updates_to_regress(rows: int) -> int:
    """How many updates a fixed target needs, with so many rows to learn from."""
    return min(_PASSES * rows // BATCH_SIZE, _MOST_UPDATES)


def fit(loss: Loss, starts: Sequence[Tree], rows: Sequence[np.ndarray], data: Tree, updates: int, seed: int) -> list:
    """Trains from each of the `starts` on its own `rows`. Returns the slow average of each one's parameters."""
    calls = max(updates // _UPDATES_PER_CALL, 2)
    rate = optax.cosine_decay_schedule(_LEARNING_RATE, calls * _UPDATES_PER_CALL)
    optimizer = optax.adamw(rate, weight_decay=_WEIGHT_DECAY)

    @jax.jit
    def advance(state: Tree, batches: Array, data: Tree, seed: Array) -> Tree:
        def update(state: Tree, inputs: tuple[Array, Array]) -> tuple[Tree, None]:
            params, average, moments = state
            changes, moments = optimizer.update(jax.grad(loss)(params, average, data, *inputs), moments, params)
            params = optax.apply_updates(params, changes)
            return (params, optax.incremental_update(params, average, _TARGET_RATE), moments), None

        return jax.lax.scan(update, state, (batches, jax.random.split(jax.random.key(seed), len(batches))))[0]

    def advance_one(state: Tree, own_rows: np.ndarray, rng: np.random.Generator) -> Tree:
        batches = rng.choice(own_rows, (_UPDATES_PER_CALL, BATCH_SIZE)).astype(np.int32)
        return jax.block_until_ready(advance(state, batches, data, rng.integers(2**32, dtype=np.uint32)))

    start = jax.jit(lambda params: (params, params, optimizer.init(params)))
    states = [*map(start, starts)]
    rngs = np.random.default_rng(seed).spawn(len(starts))
    # Each network is too small to keep several cores busy, so the cores take one each.
    with ThreadPoolExecutor(cpu_threads()) as pool:
        for _ in tqdm.trange(calls, desc="Fitting", delay=2, leave=False, disable=None):
            states = [*pool.map(advance_one, states, rows, rngs)]
    return [average for _, average, _ in states]


def at_rows(compute: Callable[[np.ndarray], Tree], rows: np.ndarray) -> Tree:
    """The results for any number of rows, from a compiled function that is called with only one."""
    padded = np.resize(rows, len(rows) + -len(rows) % _ROWS_AT_ONCE).astype(np.int32)
    results = [jax.device_get(compute(chunk)) for chunk in padded.reshape(-1, _ROWS_AT_ONCE)]
    return jax.tree.map(lambda *arrays: np.concatenate(arrays)[: len(rows)], *results)
