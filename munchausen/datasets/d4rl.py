"""D4RL's ids, and the names and addresses of their files. Only a file's name tells which task it holds."""

import os
import re
from pathlib import Path

from munchausen.datasets.episodes import Origin
from munchausen.envs import Environment
from munchausen.suites import D4RL_SCORES

ADDRESS = "http://rail.eecs.berkeley.edu/datasets/offline_rl"

_LOCOMOTION_LIMIT = 1_000
_LOCOMOTION_ID = re.compile(
    r"(hopper|halfcheetah|walker2d|ant)-(random|medium|expert|(?:medium|full)-replay|(?:medium|random)-expert)-(v[012])"
)
_ADROIT_ID = re.compile(r"(pen|hammer|door|relocate)-(human|cloned|expert)-(v[01])")
_ANTMAZE_ID = re.compile(r"antmaze-(umaze|umaze-diverse|(?:medium|large)-(?:play|diverse))-(v[02])")
# This pattern also matches the names that other projects give their copies, such as hopper-medium-v2.pkl.
_LOCOMOTION_FILE = re.compile(
    r"(hopper|halfcheetah|walker|ant)(?:2d)?[-_](?:random|medium|expert|replay|full|mixed|[-_])+(v[012])?"
)
_TASKS = {task.lower().removesuffix("2d"): task for task in D4RL_SCORES}


def folder() -> Path:
    return Path(os.environ.get("D4RL_DATASET_DIR", "~/.d4rl/datasets")).expanduser()


def published_file(dataset_id: str) -> str | None:
    """An id's file, relative to `ADDRESS`. D4RL's own package keeps it under the same name, in `folder()`."""
    if match := _LOCOMOTION_ID.fullmatch(dataset_id):
        task, quality, version = match.groups()
        stem = f"{task}_{quality.replace('-', '_')}"
        if version != "v0":
            return f"gym_mujoco_{version}/{stem}-{version}.hdf5"
        if quality == "medium-replay":
            stem = f"{task.removesuffix('2d')}_mixed"
        return f"gym_mujoco/{stem}.hdf5"
    if match := _ADROIT_ID.fullmatch(dataset_id):
        task, quality, version = match.groups()
        if version == "v1":
            return f"hand_dapg_v1/{dataset_id}.hdf5"
        endings = {"human": "v0_demos_clipped", "cloned": "demos-v0-bc-combined", "expert": "v0_expert_clipped"}
        return f"hand_dapg/{task}-{endings[quality]}.hdf5"
    if match := _ANTMAZE_ID.fullmatch(dataset_id):
        variant, version = match.groups()
        maze = {"umaze": "u", "medium": "big", "large": "hardest"}[variant.partition("-")[0]]
        starts = variant != "umaze"
        goals = variant.endswith("diverse")
        stem = f"Ant_maze_{maze}-maze_noisy_multistart_{starts}_multigoal_{goals}_sparse"
        return f"ant_maze_v2/{stem}_fixed.hdf5" if version == "v2" else f"ant_maze_new/{stem}.hdf5"
    return None


def origin_of(stem: str) -> Origin:
    """What a file's name says of its environment."""
    match = _LOCOMOTION_FILE.fullmatch(stem)
    if match and match[1] in _TASKS:
        task = _TASKS[match[1]]
        difference = f"D4RL was recorded in {task}-v2, which Gymnasium has dropped. {task}-v4 is the nearest."
        return Origin(stem, environment=Environment(f"{task}-v4"), notes=(difference,))
    if re.fullmatch(r"Ant_maze_.*_sparse", stem):
        return Origin(stem, notes=("AntMaze's v0 files have time-outs in the wrong rows. D4RL mended that in v2.",))
    return Origin(stem)


def time_limit_of(stem: str) -> int | None:
    """The locomotion tasks' limit, which their oldest files do not mark."""
    return _LOCOMOTION_LIMIT if _LOCOMOTION_FILE.fullmatch(stem) else None
