"""Upgrades the state and the replay in a checkpoint."""

import re

import numpy as np

from munchausen.replay import Ring
from munchausen.spec import Tree
from munchausen.storage.trees import to_named

# Until format 3 an offline learner's state was a dict of its own making. The first pattern that fits renames a path.
_BASELINE_PATHS = {
    r"params/": "params/policy/",
    r"target_params/": "target_params/policy/",
    r"target_critics/": "target_params/critics/",
    r"(critics|value|behaviour|log_temperature)\b": r"params/\1",
    r"labels$": "variables/labels",
    r"moments/params/": "optimizer_state/policy/",
    r"moments/": "optimizer_state/",
}
# Each part of a transformer had an AdamW of its own. Now one follows the clip, which is first in the chain.
_LANGUAGE_MODEL_PATHS = {
    r"moments/\w+/(\d)/count$": r"optimizer_state/1/\1/count",
    r"moments/(\w+)/0/(mu|nu)": r"optimizer_state/1/0/\2/\1",
}
_DECISION_TRANSFORMER_PATHS = {
    r"moments/\w+/(\d)/count$": r"optimizer_state/1/\1/count",
    r"moments/language/0/(mu|nu)": r"optimizer_state/1/0/\1/language",
    r"moments/(\w+)/0/(mu|nu)": r"optimizer_state/1/0/\2/policy/\1",
    r"params/": "params/policy/",
    r"language/": "params/language/",
    r"centres$": "variables/centres",
}


def upgrade_checkpoint(state: Tree, ring: Ring | None, support: tuple[float, float] | None) -> Tree:
    """The state in a checkpoint of format 1 or 2, as format 3 has it.

    Args:
        state: As it was stored.
        ring: An online run's replay, loaded if it is going to be used.
        support: That of the run's weights file. Offline checkpoints did not hold it.
    """
    loop = state["loop"]
    sums = dict(loop["tally"])
    if "updates" in sums:  # The first checkpoints had one count for all metrics.
        sums["counts"] = dict.fromkeys(sums["totals"], sums.pop("updates"))
    upgraded = {
        "seed": 0,
        "steps": loop["steps"],
        "sums": sums,
        "scaling": loop.get("scaling"),
        "pending": (),
        "sampler": {},
    }
    upgraded |= _online(loop, ring) if "envs" in loop else _offline(loop)
    support = loop.get("support", support)
    if support:
        variables = {"support": np.array(support, np.float32), "is_fitted": np.True_}
        upgraded["learner"] = upgraded["learner"] | to_named({"variables": variables})
    metrics = state["metrics"]
    if isinstance(metrics, np.ndarray):  # Format 1 holds the text of the metrics, and not only its length and checksum.
        metrics = {"text": metrics.tobytes()}
    return state | {"loop": upgraded, "metrics": metrics}


def upgrade_segment(segment: Tree) -> Tree:
    """Until format 3, a replay did not mark its random actions."""
    return {"is_random": np.zeros(len(segment["rows"]), bool)} | segment


def change_in_scores(saved_batch: Tree) -> str | None:
    """What to tell a run that has reward wrappers, given the saved state of its environments."""
    if saved_batch["progress"]["rewards"] is not None:
        return None
    return "From here on, scores are measured inside any reward wrappers. Release 0.2.0 measured outside them."


def _online(loop: Tree, ring: Ring | None) -> Tree:
    # The actor's memory was the ring's newest stacks, and flags for the actions that were random.
    memory = {"held_action": np.where(loop.get("was_random", False), loop["actions"], -1).astype(np.int32)}
    if ring is not None and ring.written.any():
        memory["stacks"] = ring.latest()
    # Format 1 has no sums of rewards. None marks its returns as a wrapper's, which replaying would not give.
    batch = loop["envs"] | {"progress": {"rewards": None} | loop["envs"]["progress"]}
    return {
        "learner": loop["learner"],
        "updates": loop["updates"],
        "pending": [(loop["steps"], {}, rows, priorities) for rows, priorities in loop["priorities"]],
        "watched": loop["watch"],
        "longest_episode": loop.get("longest_episode", 0),
        "envs": {"batch": batch, "attributes": loop.get("env_attributes", {})},
        "memory": to_named(memory),
        "actions": loop["actions"],
        "warm_up_start": loop["warm_up_start"],
        "steps_without_update": loop["debt"],
    }


def _offline(loop: Tree) -> Tree:
    arrays = loop["learner"]
    if "target_age" in arrays:  # A value-based learner's state has kept its layout.
        patterns = {}
    elif "params/words" in arrays:
        patterns = _LANGUAGE_MODEL_PATHS
    else:
        patterns = _DECISION_TRANSFORMER_PATHS if "params/action_bias" in arrays else _BASELINE_PATHS

    def renamed(path: str) -> str:
        pattern = next((pattern for pattern in patterns if re.match(pattern, path)), None)
        return re.sub(pattern, patterns[pattern], path, count=1) if pattern else path

    learner = {renamed(path): array for path, array in arrays.items()}
    # The language tables' counts stopped with their loss, and the others' went on with the updates.
    learner |= {
        path: arrays["updates"] for path in learner if re.fullmatch(r"optimizer_state/1/\d/count", path) and patterns
    }
    return {
        "learner": learner,
        "updates": loop["steps"],
        "watched": loop["watched"],
        "best_return": loop["best_return"],
    }
