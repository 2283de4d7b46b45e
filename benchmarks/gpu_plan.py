"""What an update would ask of an H100, read from XLA's plan without a card: python -m benchmarks.gpu_plan

It needs JAX's CUDA plugin, at the version of the installed JAX, in a folder of its own:

    pip install --no-deps --target DIR jax-cuda12-pjrt==VERSION jax-cuda12-plugin==VERSION nvidia-cuda-nvcc-cu12
    JAX_PLATFORMS=cpu PYTHONPATH=DIR python -m benchmarks.gpu_plan [AGENT:ENV ...]

Nothing is run or autotuned, so it shows counts and memory, and no time. Offline agents get a little random data
from ENV, and the pretrained ones download their models.
"""

import argparse
import contextlib
import dataclasses
import functools
import re
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from benchmarks.transformer_memory import offline_loop
from munchausen.config import catalog
from munchausen.config.isolation import isolated
from munchausen.config.online import resolve_online
from munchausen.config.study import read_study
from munchausen.errors import MunchausenError
from munchausen.offline import OfflineLoop
from munchausen.replay.ring import row_bytes
from munchausen.runs import loop_for
from munchausen.runs.memory import tree_bytes
from munchausen.suites import SUITES

PONG = "ALE/Pong-v5"
HOPPER = "Hopper-v5"
H100 = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 * 2**20,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1_024,
    "threads_per_core_limit": 2_048,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{ major: 9 }",
    "driver_version": '"13.0.0"',
    "runtime_version": '"12.9.0"',
    "compile_time_toolkit_version": '"12.9.0"',
}
COLUMNS = [
    *("Agent", "Environment", "Operations in a gradient step", "Its launches", "Other operations", "Their launches"),
    *("GB of state", "GB of temporaries", "GB of replay"),
]
GRAPH, LOOP = "kCommandBuffer", "kWhile"


@dataclasses.dataclass
class Work:
    """An agent, and the environment that it acts in or that its data comes from. `files` are a study's."""

    agent: str
    env: str
    files: list[Path] = dataclasses.field(default_factory=list)
    is_offline: bool = False


@dataclasses.dataclass
class Thunk:
    """One line of XLA's plan: an operation, or a graph or a loop with the thunks within it."""

    kind: str
    within: list["Thunk"] = dataclasses.field(default_factory=list)

    @property
    def operations(self) -> int:
        return sum(each.operations for each in self.within) if self.within else 1

    @property
    def launches(self) -> int:
        return 1 if self.kind == GRAPH or not self.within else sum(each.launches for each in self.within)

    def loops(self) -> Iterator["Thunk"]:
        """The loops that hold no other loop."""
        inner = [loop for each in self.within for loop in each.loops()]
        yield from inner or [self] * (self.kind == LOOP)


def read_thunks(listing: str) -> Thunk:
    listing = re.sub(r"(?s)condition:.*?body:", "", listing)  # A loop of known length never evaluates its condition.
    open_thunks = [(-1, Thunk("program"))]
    for indent, kind in re.findall(r"(?m)^( *)\d+: (k\w+)", listing):
        while open_thunks[-1][0] >= len(indent):
            open_thunks.pop()
        thunk = Thunk(kind)
        open_thunks[-1][1].within.append(thunk)
        open_thunks.append((len(indent), thunk))
    return open_thunks[0][1]


def compile_for_h100(loop: Any, folder: str) -> Any:
    card = " ".join(f"{name}: {value}" for name, value in H100.items())
    target = f'platform_name: "CUDA" gpu_device_info {{ {card} }} dnn_version_info {{ major: 9 minor: 10 }}'
    target += ' runtime_version { major: 12 minor: 9 } device_description_str: "NVIDIA H100 80GB HBM3"'
    device = topologies.get_topology_desc("h100", "cuda", target_config=target, topology="1x1x1").devices[0]
    traced = loop.trace()
    on_card = jax.sharding.SingleDeviceSharding(device)
    arguments, _ = jax.tree.map(
        lambda leaf: jax.ShapeDtypeStruct(leaf.shape, leaf.dtype, sharding=on_card), traced.args_info
    )
    static = [loop.learner.phase(0), loop.per_call] if isinstance(loop, OfflineLoop) else [loop.learner.phase(0)]
    program = jax.jit(functools.partial(loop.compiled.__wrapped__, *static), donate_argnums=0)
    return program.lower(*arguments).compile({"xla_dump_to": folder, "xla_dump_hlo_as_text": True})


def online_loop(agent: str, env: str, files: list[Path]) -> tuple[Any, int]:
    """The loop, and the bytes of its full replay."""
    with isolated():
        experiment = resolve_online(agent, env, files, in_sweep=bool(files)).experiment
        # The ring's own size changes no operation, and it would have to fit in this machine.
        small = dataclasses.replace(experiment.replay, max_capacity=20_000, placement="device")
        loop = loop_for(dataclasses.replace(experiment, replay=small))
    rows = experiment.replay.for_window(loop.learner.window, loop.envs.count).max_capacity
    return loop, rows * row_bytes(loop.spec)


def describe(work: Work, keep: str | None) -> list[str]:
    with tempfile.TemporaryDirectory() as folder, mock.patch("jax.default_backend", return_value="gpu"):
        if work.is_offline:
            with contextlib.redirect_stdout(sys.stderr):
                loop, replay_bytes = offline_loop(work.agent, work.env, Path(folder), work.files), None
        else:
            loop, replay_bytes = online_loop(work.agent, work.env, work.files)
        loop.close()
        compiled = compile_for_h100(loop, keep or folder)
        program = read_thunks(max(Path(keep or folder).glob("*thunk_sequence*.txt")).read_text())
    update = max(program.loops(), key=lambda each: each.operations, default=program)
    around = [program.operations - update.operations, program.launches - update.launches]
    memory = [tree_bytes(loop.state_shapes), compiled.memory_analysis().temp_size_in_bytes, replay_bytes]
    gigabytes = ["" if each is None else f"{each / 1e9:.2f}" for each in memory]
    return [*map(str, [update.operations, update.launches, *around]), *gigabytes]


def shipped() -> Iterator[Work]:
    """Each agent on Pong or Hopper, and each study's agents on its first environment, or on one like its data's."""
    for agent in catalog.files("train"):
        yield Work(agent, HOPPER if agent == "sac" else PONG)
    for agent in catalog.files("offline"):
        yield Work(agent, HOPPER, is_offline=True)
    for name in catalog.files("sweep"):
        file, study = read_study(name)
        like_its_data = PONG if "atari" in name else HOPPER
        first = study.envs[0] if study.envs else like_its_data
        env = SUITES.get(first, [first])[0]
        yield from (Work(agent, env, [file], is_offline=not study.envs) for agent in study.agents)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("work", nargs="*", metavar="AGENT:ENV", help="by default every shipped agent and study")
    parser.add_argument("--keep", metavar="DIR", help="a new folder for XLA's own listings")
    arguments = parser.parse_args()
    jax.devices()  # This finds the plugin.
    print(f"| {' | '.join(COLUMNS)} |\n{'|---' * len(COLUMNS)}|")
    named = [each.split(":", 1) for each in arguments.work]
    for work in [Work(agent, env, is_offline=agent in catalog.files("offline")) for agent, env in named] or shipped():
        try:
            cells = describe(work, arguments.keep)
        except MunchausenError as error:  # A transformer may start from a run that has not been made here.
            cells = [error.message]
        name = " in ".join(Path(each).stem for each in [work.agent, *work.files])
        print(f"| {' | '.join([name, work.env, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
