"""Small runs, and ways to compare them."""

import contextlib
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

import munchausen
from munchausen.config import catalog
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_online
from munchausen.runs import loop_for

ROOT = Path(__file__).parents[1]
VALUE_BASED = [agent for agent in catalog.files("train") if agent != "sac"]

SMALL = {
    "Runner.num_envs": 4,
    "Runner.num_iterations": 2,
    "Runner.training_steps": 200,
    "Runner.schedule_steps": 200_000,  # So that a short run is the start of a longer one.
    "Runner.evaluation_steps": 0,
    "Agent.min_replay_history": 40,
    "Agent.epsilon_decay_period": 100,
    "ReplayBuffer.max_capacity": 300,
    "ReplayBuffer.batch_size": 8,
}
# A network that costs nothing, for images.
TINY = {"ConvNet.filters": (2,), "ConvNet.kernel_sizes": (4,), "ConvNet.strides": (4,), "Hidden.sizes": (8,)}


def bindings(*layers):
    """The small settings, overridden by `layers`. Text that starts with @ or [@ is gin's, and ... unbinds."""
    merged = SMALL.copy()
    for layer in layers:
        merged |= layer
    merged = {name: value for name, value in merged.items() if value is not ...}
    return [
        f"{name} = {value if str(value).lstrip('[').startswith('@') else repr(value)}" for name, value in merged.items()
    ]


def for_agent(agent):
    """What the small settings must change for an agent that learns from rollouts, or that is no `Agent`."""
    if agent == "sac":
        return {"Agent.min_replay_history": ..., "Agent.epsilon_decay_period": ..., "Sac.min_replay_history": 40}
    if agent not in ("pqn", "recurrent_pqn"):
        return {}
    return {
        "ReplayBuffer.max_capacity": ...,
        "ReplayBuffer.batch_size": ...,
        "Rollout.length": 4,
        "Rollout.minibatches": 2,
    }


def slow_but(values, *quick):
    """Cases for `parametrize`. Compiling each one takes seconds, so only the `quick` ones run by default."""
    return [value if value in quick else pytest.param(value, marks=pytest.mark.slow) for value in values]


def train(agent, env, directory, *layers, objects=None, **options):
    given = [*bindings(*layers), objects or {}]
    return munchausen.train(agent, env, base_dir=directory, gin_bindings=given, **options)


def experiment(agent, env, *given):
    """What the shipped files and these bindings amount to."""
    with isolated():
        return resolve_online(agent, env, bindings=given).experiment


class Started:
    """A loop and its current state, for tests that take it a round at a time."""

    def __init__(self, loop):
        self.loop = loop
        self.state = loop.init(loop.runner.seed)

    def round(self):
        self.state = self.loop.advance(self.state, until=10**9)

    def wait(self):
        self.state = self.loop.wait(self.state)


@contextlib.contextmanager
def started_loop(agent, env, *layers, objects=None):
    with isolated():
        loop = loop_for(resolve_online(agent, env, bindings=[*bindings(*layers), objects or {}]).experiment)
        yield Started(loop)


def command(*arguments, layers=None):
    flags = [] if layers is None else [part for text in bindings(*layers) for part in ("--gin_bindings", text)]
    return [sys.executable, "-m", "munchausen", *map(str, arguments), *flags]


def launch(arguments, **options):
    environment = os.environ | {"PYTHONPATH": str(ROOT)} | options.pop("env", {})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.Popen(arguments, env=environment, **pipes, **options)


def finish(arguments, **options):
    process = launch(arguments, **options)
    output = process.communicate()[0]
    assert process.returncode == 0, output
    return output


def events(directory):
    """Every (step, tag, value) in the run's TensorBoard files."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    found = []
    for path in sorted(Path(directory).glob("events.out.tfevents.*")):
        content = path.read_bytes()
        while content:
            size = int.from_bytes(content[:8], "little")
            for start, end in ((0, 8), (12, 12 + size)):
                assert masked_crc32c(content[start:end]) == int.from_bytes(content[end : end + 4], "little")
            event, content = Event.FromString(content[12 : 12 + size]), content[16 + size :]
            found += [(event.step, value.tag, value.simple_value) for value in event.summary.value]
    return found


def result(directory):
    """All that must be the same in two equal runs: weights, metrics and events, timings aside."""
    directory = Path(directory)
    rows = [json.loads(line) for line in (directory / "metrics.jsonl").read_text().splitlines()]
    return {
        "weights": (directory / "weights.safetensors").read_bytes(),
        "metrics": [{name: value for name, value in row.items() if "per_second" not in name} for row in rows],
        "events": [event for event in events(directory) if "PerSecond" not in event[1]],
    }


def contents(directory):
    return {path: path.read_bytes() for path in Path(directory).rglob("*") if path.is_file() and path.name != ".lock"}
