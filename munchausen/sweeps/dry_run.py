"""What a sweep would run, and the disk and memory that it would take."""

import json

import jax

from munchausen.agents.forward import param_shapes
from munchausen.networks import QNetwork
from munchausen.runs.storage.descriptions import describe
from munchausen.sweeps.cells import Cell
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.slots import RUN_BYTES

# An iteration's metrics in the log, the events and a checkpoint; and the files that every run has.
_ROW_BYTES, _FIXED_BYTES = 1_500, 50_000


def describe_plan(plan: Plan) -> str:
    lines = [f"{'finished' if cell.name in plan.finished else 'to run':<9}{cell.directory}" for cell in plan.cells]
    pending = plan.pending
    lines.append(f"{len(plan.cells):,} run(s), {len(pending):,} to run: {sum(cell.steps for cell in pending):,} steps.")
    if not pending:
        return "\n".join(lines)

    replay = max(cell.replay_bytes for cell in pending)
    if "dataset" in pending[0].arguments:
        return "\n".join([*lines, f"Each run under way holds up to {_size(replay)} of data in memory."])
    weights = _weights_bytes(plan.networks)
    kept = sum(_kept_bytes(cell, weights.get(cell.variant, 0)) for cell in pending)
    lines.append(f"Disk: about {_size(kept)} once they have finished.")
    lines.append(
        f"Each run under way: up to {_size(replay)} of disk for replay, and {_size(replay + RUN_BYTES)} of memory."
    )
    return "\n".join(lines)


def _kept_bytes(cell: Cell, weights: int) -> int:
    # Besides the export, each checkpoint has both networks and Adam's two moments.
    checkpoints = 2 * 4 * weights + cell.replay_bytes if getattr(cell.runner, "keep_replay", False) else 4 * weights
    return _FIXED_BYTES + cell.runner.num_iterations * _ROW_BYTES + weights + checkpoints


def _weights_bytes(networks: dict[str, QNetwork]) -> dict[str, int]:
    """The size of each one's parameters. Equal networks, such as one agent's on all games, are traced once."""
    descriptions = {name: json.dumps(describe(network)) for name, network in networks.items()}
    distinct = {description: networks[name] for name, description in descriptions.items()}
    sizes = {description: _traced_bytes(network) for description, network in distinct.items()}
    return {name: sizes[description] for name, description in descriptions.items()}


def _traced_bytes(network: QNetwork) -> int:
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(param_shapes(network)))


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"
