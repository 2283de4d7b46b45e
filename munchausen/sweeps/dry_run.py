"""What a sweep would run, and the disk and memory that it would take."""

import json

import jax

from munchausen.agents.forward import init_params
from munchausen.networks import QNetwork
from munchausen.runs.storage.descriptions import describe
from munchausen.sweeps.planning import Plan
from munchausen.sweeps.slots import RUN_BYTES

# An iteration's metrics in the log, the events and a checkpoint; and the files that every run has.
_ROW_BYTES, _FIXED_BYTES = 1_500, 50_000


def describe_plan(plan: Plan, *, keep_replay: bool) -> str:
    lines = [f"{'finished' if cell.name in plan.finished else 'to run':<9}{cell.directory}" for cell in plan.cells]
    pending = plan.pending
    lines.append(f"{len(plan.cells):,} run(s), {len(pending):,} to run: {sum(cell.steps for cell in pending):,} steps.")
    if not pending:
        return "\n".join(lines)

    # The export, and in each checkpoint both networks and Adam's two moments.
    copies, weights = 1 + 4 * (2 if keep_replay else 1), _weights_bytes(plan.networks)
    kept = sum(
        copies * weights.get(cell.variant, 0) + cell.num_iterations * _ROW_BYTES + cell.replay_bytes * keep_replay
        for cell in pending
    )
    replay = max(cell.replay_bytes for cell in pending)
    lines.append(f"Disk: about {_size(kept + len(pending) * _FIXED_BYTES)} once they have finished.")
    lines.append(
        f"Each run under way: up to {_size(replay)} of disk for replay, and {_size(replay + RUN_BYTES)} of memory."
    )
    return "\n".join(lines)


def _weights_bytes(networks: dict[str, QNetwork]) -> dict[str, int]:
    """The size of each one's parameters. Equal networks, such as one agent's on all games, are traced once."""
    descriptions = {name: json.dumps(describe(network)) for name, network in networks.items()}
    distinct = {description: networks[name] for name, description in descriptions.items()}
    sizes = {description: _traced_bytes(network) for description, network in distinct.items()}
    return {name: sizes[description] for name, description in descriptions.items()}


def _traced_bytes(network: QNetwork) -> int:
    shapes = jax.eval_shape(lambda: init_params(network, jax.random.key(0)))
    return sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(shapes))


def _size(count: int) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e8 else f"{count / 1e6:,.1f} MB"
