"""Times each hand-tuned piece beside the plain way: python -m benchmarks.tuned [PIECE ...]

The sides take turns. A ratio is the tuned side's speed over the plain side's, so a piece whose ratios are
not above 1 can go.
"""

import argparse
import contextlib
import dataclasses
import functools
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

import munchausen.api  # noqa: F401  Loads every module that `replaced` has to search.
from benchmarks import offline_subjects, subjects
from benchmarks.subjects import Subject
from munchausen.losses import categorical, quantile
from munchausen.networks.convolution import Conv
from munchausen.networks.transformer import Dropout
from munchausen.replay import sum_tree
from munchausen.runs.xla import learner_compiler_options

# The names of the functions that are swapped for plain ones, in whichever modules have them.
GLOBAL_NORM = "global_norm"
UPDATE_TARGET_IF = "update_target_if"
COMPILER_OPTIONS = "learner_compiler_options"

Rate = Callable[[float], float]  # Works for about that many seconds, and returns its speed.


@dataclasses.dataclass(frozen=True)
class Contest:
    work: str
    tuned: Rate
    plain: dict[str, Rate]  # By the name of the plain way.


# Pieces that are timed within whole updates.


@functools.cache
def tuned_training(work: str) -> Rate:
    return training(work).rate


def training(work: str) -> Subject:
    """`work` is "dt", an environment for dqn, or an agent for CartPole on its default network."""
    if work == "dt":
        return offline_subjects.munchausen("dt", offline_subjects.arrays(17, 6), batch_size=64)
    # With an update at every step, the environment takes little of the time.
    bindings = "Agent.update_period = 1", "ReplayBuffer.max_capacity = 20_000"
    if work in ("c51", "qr_dqn"):
        return subjects.munchausen(work, "CartPole-v1", *bindings, "Mlp.hidden_sizes = (128, 128)")
    return subjects.munchausen("dqn", work, *bindings)


def training_with(work: str, name: str, plain: Callable, owner: type | None = None) -> Rate:
    """Training with `plain` in place of the function `name`: a method of `owner`, or else any module's."""
    calls = []

    def stand_in(*arguments: Any, **keywords: Any) -> Any:
        calls.append(name)
        return plain(*arguments, **keywords)

    with replaced(name, stand_in, owner):
        subject = training(work)

    def rate(seconds: float) -> float:
        with replaced(name, stand_in, owner):  # A subject may compile another program at any time.
            speed = subject.rate(seconds)
        if not calls:
            raise RuntimeError(f"Training on {work} never called {name}, so both sides are the same.")
        return speed

    return rate


@contextlib.contextmanager
def replaced(name: str, stand_in: Callable, owner: type | None) -> Iterator[None]:
    modules = [module for path, module in sys.modules.items() if path.startswith("munchausen.")]
    owners = [owner] if owner else [module for module in modules if name in vars(module)]
    with contextlib.ExitStack() as stack:
        for each in owners:
            stack.enter_context(mock.patch.object(each, name, stand_in))
        yield


def global_norm() -> Iterator[Contest]:
    for work in ("ALE/Pong-v5", "CartPole-v1"):
        plain = training_with(work, GLOBAL_NORM, optax.tree.norm)
        yield Contest(work, tuned_training(work), {"optax.tree.norm": plain})


def target_update() -> Iterator[Contest]:
    def periodic_update(due: jax.Array, move: Callable, params: Any, target_params: Any) -> tuple[Any, Any]:
        step = jnp.where(due, 0, 1)  # A multiple of the period exactly when the update is due.
        return params, optax.periodic_update(move(params, target_params), target_params, step, update_period=2)

    for work in ("ALE/Pong-v5", "CartPole-v1"):
        plain = training_with(work, UPDATE_TARGET_IF, periodic_update)
        yield Contest(work, tuned_training(work), {"optax.periodic_update": plain})


def projection() -> Iterator[Contest]:
    project = categorical.project.__wrapped__  # Without its jit, which would give both sides one trace.

    def against_every_atom(*arrays: jax.Array) -> jax.Array:
        with mock.patch.object(categorical, "scattered", categorical.weighed_against_every_atom):
            return project(*arrays)

    yield Contest("c51", tuned_training("c51"), {"every atom": training_with("c51", "project", against_every_atom)})


def quantile_loss() -> Iterator[Contest]:
    plain = training_with("qr_dqn", "quantile_regression", quantile.all_pairs_at_once)
    yield Contest("qr_dqn", tuned_training("qr_dqn"), {"all pairs at once": plain})


def dropout() -> Iterator[Contest]:
    def bernoulli_dropout(generator: str, self: Dropout, x: jax.Array, rate: float) -> jax.Array:
        if self.key is None or not rate:
            return x
        self.key, key = jax.random.split(self.key)
        if generator == "rbg":
            key = jax.random.wrap_key_data(jax.random.bits(key, (4,)), impl="rbg")
        return jnp.where(jax.random.bernoulli(key, 1 - rate, x.shape), x / (1 - rate), 0)

    plain = {}
    for generator in ("threefry", "rbg"):
        method = functools.partial(bernoulli_dropout, generator)
        plain[f"jax.random.bernoulli, {generator}"] = training_with("dt", "__call__", method, owner=Dropout)
    yield Contest("dt", tuned_training("dt"), plain)


def compiler_options() -> Iterator[Contest]:
    for work in ("ALE/Pong-v5", "CartPole-v1", "dt"):
        plain = training_with(work, COMPILER_OPTIONS, lambda **_: {})
        yield Contest(work, tuned_training(work), {"no options": plain})


# Pieces that are timed alone.


class Convolutions(nn.Module):
    layers: tuple[tuple[int, int, int], ...]  # The features, size and stride of each.
    padding: str
    is_tuned: bool

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        for features, size, stride in self.layers:
            if self.is_tuned:
                layer = Conv(features, size, stride, self.padding)
            else:
                layer = nn.Conv(features, (size, size), stride, self.padding)
            x = nn.relu(layer(x))
        return x


def descent_in_a_scan(network: nn.Module, image_shape: tuple[int, ...]) -> Rate:
    batches = jax.random.uniform(jax.random.key(0), (4, 32, *image_shape))
    params = jax.jit(network.init)(jax.random.key(1), batches[0])

    def step(params: Any, images: jax.Array) -> tuple[Any, None]:
        grads = jax.grad(lambda params: jnp.square(network.apply(params, images)).mean())(params)
        return optax.tree.add_scale(params, -1e-3, grads), None

    steps = jax.jit(functools.partial(jax.lax.scan, step), compiler_options=learner_compiler_options())

    def advance() -> int:
        jax.block_until_ready(steps(params, batches))
        return len(batches)

    return Subject(optax.tree.size(params), advance).rate


def convolution() -> Iterator[Contest]:
    sizes = {
        "Nature": (((32, 8, 4), (64, 4, 2), (64, 3, 1)), "SAME", (84, 84, 4)),
        "MinAtar": (((16, 3, 1),), "VALID", (10, 10, 4)),
    }
    for work, (layers, padding, image_shape) in sizes.items():
        tuned = descent_in_a_scan(Convolutions(layers, padding, is_tuned=True), image_shape)
        plain = descent_in_a_scan(Convolutions(layers, padding, is_tuned=False), image_shape)
        yield Contest(work, tuned, {"flax.linen.Conv": plain})


_TIMED_PROGRAM = """
import pathlib, sys, time
import numpy  # A run has imported it anyway.
folder = sys.argv[1]
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
_OUR_EVENTS = """
from munchausen.storage import events
pathlib.Path(folder, "events").write_bytes(events.file_header() + events.scalars(1, {"loss": 0.5}))
"""
_TENSORBOARDX_EVENTS = """
import tensorboardX
with tensorboardX.SummaryWriter(folder) as writer:
    writer.add_scalar("loss", 0.5, 1)
"""


def events() -> Iterator[Contest]:
    def once_in_a_new_process(code: str, seconds: float) -> float:
        with tempfile.TemporaryDirectory() as folder:
            output = subprocess.check_output([sys.executable, "-c", _TIMED_PROGRAM.format(code), folder], text=True)
        return 1 / float(output.split()[-1])

    tuned = functools.partial(once_in_a_new_process, _OUR_EVENTS)
    plain = functools.partial(once_in_a_new_process, _TENSORBOARDX_EVENTS)
    yield Contest("import, and write one scalar", tuned, {"tensorboardX": plain})


def priorities() -> Iterator[Contest]:
    size = 1_000_000
    batch_size = 32
    rng = np.random.default_rng(0)
    masses = rng.random(size)
    tree = sum_tree.create(size)
    sum_tree.assign(tree, np.arange(size), masses)

    def with_tree() -> int:
        rows = sum_tree.find(tree, rng.random(batch_size))
        sum_tree.assign(tree, rows, rng.random(batch_size))
        return 1

    def with_cumsum() -> int:
        ends = np.cumsum(masses)
        rows = np.searchsorted(ends, rng.random(batch_size) * ends[-1])
        masses[rows] = rng.random(batch_size)
        return 1

    plain = {"np.cumsum and searchsorted": Subject(0, with_cumsum).rate}
    yield Contest("draw and reprioritise 32 of 1M rows", Subject(0, with_tree).rate, plain)


PIECES = {
    "convolution": convolution,
    "global_norm": global_norm,
    "target_update": target_update,
    "projection": projection,
    "quantile_loss": quantile_loss,
    "dropout": dropout,
    "compiler_options": compiler_options,
    "events": events,
    "sum_tree": priorities,
}


def compare(contest: Contest, runs: int, seconds: float) -> Iterator[dict]:
    """For each plain way: the median and range of the runs' ratios, and both sides' median rates a second."""
    sides = {"tuned": contest.tuned} | contest.plain
    for rate in sides.values():
        rate(seconds / 4)  # Compiles and warms up.
    rates: dict[str, list[float]] = {name: [] for name in sides}
    order = list(sides)
    for _ in range(runs):
        for name in order:
            rates[name].append(sides[name](seconds))
        order.reverse()
    for name in contest.plain:
        ratios = np.divide(rates["tuned"], rates[name])
        yield {
            "work": contest.work,
            "against": name,
            "ratio": round(np.median(ratios), 2),
            "range": [round(ratios.min(), 2), round(ratios.max(), 2)],
            "median": [round(statistics.median(rates[side]), 2) for side in ("tuned", name)],
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pieces", nargs="*", default=[*PIECES], help=f"any of {', '.join(PIECES)}")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--seconds", type=float, default=0.5)
    arguments = parser.parse_args()
    unknown = [piece for piece in arguments.pieces if piece not in PIECES]
    if unknown:
        parser.error(f"There is no piece {unknown[0]!r}. There are: {', '.join(PIECES)}.")
    for piece in arguments.pieces:
        for contest in PIECES[piece]():
            for result in compare(contest, arguments.runs, arguments.seconds):
                print(json.dumps({"piece": piece} | result), flush=True)


if __name__ == "__main__":
    main()
