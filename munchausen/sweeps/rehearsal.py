"""Builds runs as far as their first step, and writes nothing: that shows what they would refuse, and their size.

It can also time a short trial. It runs in a worker, so that the sweep's own process holds no device.
"""

import contextlib
import dataclasses
import functools
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from munchausen.agents import Agent
from munchausen.config.isolation import isolated
from munchausen.errors import MunchausenError
from munchausen.machine import usable_memory
from munchausen.offline import Dataset, OfflineLoop
from munchausen.runs import Experiment, loop_for, xla
from munchausen.runs.loops.base import AnyLoop
from munchausen.runs.loops.group import Group
from munchausen.runs.memory import tree_bytes
from munchausen.storage.weights import Weights
from munchausen.sweeps.footprint import Footprint, temporary_bytes
from munchausen.sweeps.summaries import resolve_run

_ENVS = 2  # Enough to show that the environment can be copied. Each Atari game takes a while to load.
_ROWS = 10_000  # For each of them: more than any learner's sequences need.
_TRIAL_WARM_UP = 256
_TRIAL_SECONDS = 1.0


def outcomes(variants: Sequence[dict[str, Any]]) -> Iterator[dict[str, Any]]:
    """For each variant, its model's `footprint`; or a `refusal`; or the `failure` of the user's code.

    A variant that has a `trial_width` gets its `rate` in place of the footprint.
    """
    read = functools.lru_cache(maxsize=1)(Dataset.open)
    known: dict[tuple, Footprint] = {}
    for variant in variants:
        try:
            with isolated(), xla.cached_compilation():
                if "trial_width" in variant:
                    outcome: dict[str, Any] = {"rate": _trial(read, **variant)}
                else:
                    outcome = {"footprint": dataclasses.asdict(_rehearse(read, known, **variant))}
        except MunchausenError as error:
            yield {"refusal": error.message}
        except Exception as error:
            yield {"failure": " ".join(f"{type(error).__name__}: {error}".split())}
        else:
            yield outcome


def _rehearse(
    read: Callable, known: dict[tuple, Footprint], arguments: dict[str, Any], model: str, is_new: bool
) -> Footprint:
    resolved = resolve_run(arguments, read)
    if "dataset" in arguments:
        with contextlib.closing(OfflineLoop(resolved.experiment, resolved.episodes, resolved.probe)) as offline:
            # Data sets of one task differ only in their number of rows, which an update's size does not depend on.
            key = model, *(array.shape[1:] for array in jax.tree.leaves(offline.replay))
            if key not in known:
                known[key] = _footprint(offline)
            if is_new and offline.runner.initial_weights:  # The rest of its start is the trace that was just made.
                _start(offline, known[key])
            return known[key]
    with contextlib.closing(loop_for(_smaller(resolved.experiment))) as online:
        footprint = _footprint(online)
        # Starting takes seconds on Atari, where only initial weights can be refused by it.
        if is_new and (online.runner.initial_weights or not resolved.experiment.environment.is_atari):
            _start(online, footprint)
        return footprint


def _trial(read: Callable, arguments: dict[str, Any], trial_width: int) -> float:
    """The steps a second of a run that is past its warm-up, in a group of that width."""
    resolved = resolve_run(arguments, read)
    experiment = resolved.experiment
    if "dataset" in arguments:
        loop: Any = OfflineLoop(experiment, resolved.episodes, resolved.probe)
    else:
        agent = experiment.agent
        if isinstance(agent, Agent):
            warm_up = min(agent.min_replay_history, _TRIAL_WARM_UP)
            agent = dataclasses.replace(agent, min_replay_history=warm_up, epsilon_decay_period=0)
        capacity = min(experiment.replay.max_capacity, _ROWS + _TRIAL_WARM_UP * experiment.runner.num_envs)
        replay = dataclasses.replace(experiment.replay, max_capacity=capacity)
        loop = loop_for(dataclasses.replace(experiment, agent=agent, replay=replay))
        if trial_width > 1:
            Group([loop], trial_width)
    with contextlib.closing(loop):
        state = loop.init(loop.runner.seed)
        for _ in range(2):  # The first two calls with updates may each compile a program.
            updates = state.updates
            while state.updates == updates:
                state = loop.wait(loop.advance(state, sys.maxsize))
        start, steps = time.perf_counter(), state.steps
        while time.perf_counter() - start < _TRIAL_SECONDS:
            state = loop.advance(state, sys.maxsize)
        return (loop.wait(state).steps - steps) / (time.perf_counter() - start)


def _smaller(experiment: Experiment) -> Experiment:
    """With few environments and hardly any replay: this machine may only be the one that submits the jobs."""
    runner = experiment.runner
    capacity = min(experiment.replay.max_capacity, _ENVS * _ROWS)
    if getattr(experiment.agent, "rollout", None):  # The environments make up its batch, and it has no replay.
        return experiment
    return dataclasses.replace(
        experiment,
        runner=dataclasses.replace(runner, num_envs=min(runner.num_envs, _ENVS)),
        replay=dataclasses.replace(experiment.replay, max_capacity=capacity),
    )


def _footprint(loop: AnyLoop) -> Footprint:
    state = loop.state_shapes
    weights = tree_bytes(loop.learner.acting_params(state))
    return Footprint(weights=weights, state=tree_bytes(state), temporaries=temporary_bytes(loop.trace()))


def _start(loop: AnyLoop, footprint: Footprint) -> None:
    if footprint.on_host(accelerated=False) > usable_memory():  # It cannot start here, but may be meant for elsewhere.
        return
    source = loop.runner.initial_weights
    loop.init(loop.runner.seed, Weights.read(Path(source).expanduser()) if source else None)
