"""Finds and reads Minari's data sets, of any version since 0.4."""

import dataclasses
import json
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from munchausen.datasets import recorded_env
from munchausen.datasets.arrays import ReadOptions, gather_episodes
from munchausen.datasets.episodes import OBSERVATIONS, REWARDS, Episodes, Origin, spread
from munchausen.datasets.keys import match_keys
from munchausen.envs import Atari
from munchausen.envs.atari import as_frame
from munchausen.envs.spaces import numeric_space, read_spaces
from munchausen.errors import InputError, brief, require_extra
from munchausen.storage.files import check_version

FORMAT = 2  # Of the entry that `collect` adds to the metadata.
METADATA = "metadata.json"
MAIN_FILE = "main_data.hdf5"
ID = re.compile(r"(?:[-\w]+/)*[-\w]+-v[0-9]+")


def folder_of(dataset_id: str) -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / dataset_id


def require_minari() -> None:
    require_extra("Minari's format", "offline", "minari", "h5py", "PIL")


def is_data_folder(folder: Path) -> bool:
    return (folder / METADATA).exists() or (folder / MAIN_FILE).exists()


def read_minari(folder: Path, options: ReadOptions, indices: Sequence[int] | None = None) -> Episodes:
    """`folder` is the data set's `data`. `indices` are the episodes of a data set that Minari has filtered."""
    require_minari()
    metadata = _metadata(folder)
    available = np.arange(metadata["total_episodes"]) if indices is None else np.asarray(indices)
    if not len(available):
        raise InputError("It holds no step.")
    chosen = available[spread(len(available), options.share)]
    storage = _storage(folder, metadata, chosen[0])
    env_spec = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "null")
    origin = _origin(folder, metadata, storage, env_spec)

    given = ({key: value for key, value in each.items() if key != "id"} for each in storage.get_episodes(chosen))
    if env_spec and recorded_env.is_atari(env_spec) and origin.environment and not origin.lacks_wrappers:
        atari = origin.environment.atari
        is_stacked = recorded_env.has_frame_stacks(env_spec)
        given = (_with_atari_frames(each, atari, is_stacked) for each in given)
        frame = spaces.Box(0, 255, (atari.screen_size, atari.screen_size), np.uint8)
        origin = dataclasses.replace(origin, spec=read_spaces(frame, storage.action_space))
    named = (match_keys(each, options.ignored_keys) for each in given)
    if origin.spec and not any(field.is_image for field in origin.spec.fields):
        # Asking Minari for the lengths takes a second pass, which pays only for images, too large to hold twice.
        loaded = [*named]
        return gather_episodes([len(each.arrays[REWARDS]) for each in loaded], loaded, origin, None)
    lengths = [int(each["total_steps"]) for each in storage.get_episode_metadata(chosen)]
    return gather_episodes(lengths, named, origin, None)


def _metadata(folder: Path) -> dict[str, Any]:
    import h5py
    import minari

    if (folder / METADATA).exists():
        metadata = json.loads((folder / METADATA).read_bytes())
    else:  # Before 0.5, Minari kept it with the episodes.
        with h5py.File(folder / MAIN_FILE, "r") as file:
            metadata = dict(file.attrs)
        if "total_episodes" not in metadata:
            raise InputError(f"Its {METADATA} is missing.")
    # Minari would work out missing spaces by importing whatever the file names.
    if not {"observation_space", "action_space"} <= metadata.keys():
        raise InputError("Its metadata does not give the observation_space and the action_space.")
    version = metadata.get("minari_version", "")
    if _version_numbers(version) > _version_numbers(minari.__version__):
        raise InputError(f"Minari {version} wrote it, and {minari.__version__} is installed. Upgrade minari.")
    return metadata


def _version_numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall("[0-9]+", version)[:3]]


def _storage(folder: Path, metadata: dict[str, Any], episode: int) -> Any:
    """Minari's reader for the episodes. Its own way to open one fails on the sets of its earlier versions."""
    from minari.dataset._storages import get_minari_storage
    from minari.serialization import deserialize_space

    data_format = metadata.get("data_format", "hdf5")
    if data_format != "hdf5":
        require_extra(f"A Minari data set in the {data_format} format", "language", "pyarrow")
    reader = get_minari_storage(data_format)
    arguments = folder, deserialize_space(metadata["observation_space"]), deserialize_space(metadata["action_space"])
    if "jpeg_encoding" in metadata:
        return reader(*arguments, jpeg_encoding=metadata["jpeg_encoding"])
    # Images were plain arrays until 0.5.2 and JPEG in 0.5.3, and neither kind of set says which.
    storage = reader(*arguments, jpeg_encoding=True)
    try:
        list(storage.get_episodes([episode]))
    except (OSError, TypeError, ValueError):
        return reader(*arguments, jpeg_encoding=False)
    return storage


def _origin(folder: Path, metadata: dict[str, Any], storage: Any, env_spec: dict[str, Any] | None) -> Origin:
    name = metadata.get("dataset_id") or folder.resolve().parent.name
    low, high = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    origin = Origin(name, reference_scores=None if low is None or high is None else (float(low), float(high)))
    observation_space = numeric_space(storage.observation_space)
    if observation_space is None:
        raise InputError("Its observations are only text, and agents need numbers.")
    try:
        origin = dataclasses.replace(origin, spec=read_spaces(observation_space, storage.action_space))
    except InputError:  # Such as very many discrete choices at once. Dataset.actions can say how to learn those.
        note = f"No agent can be evaluated on the data's action space, {brief(storage.action_space)}."
        return dataclasses.replace(origin, notes=(note,))

    collected = metadata.get("munchausen")  # The entry that `collect` adds.
    if not collected:
        return recorded_env.with_env_spec(origin, env_spec) if env_spec else origin
    check_version(folder / METADATA, collected["format"], FORMAT)
    environment = recorded_env.known_environment(collected["environment"])
    notes = []
    if not environment:
        notes.append(
            "The data was recorded in an environment that needs its author's code, or a withheld secret. Under the "
            "same --env its arguments and time limit are restored, and any Environment.wrappers must be bound again."
        )
    if metadata["total_steps"] < collected.get("planned_steps", 0):
        notes.append(f"Collecting stopped after {metadata['total_steps']:,} of {collected['planned_steps']:,} steps.")
    return dataclasses.replace(
        origin,
        environment=environment,
        own_environment=recorded_env.own_environment(collected["environment"]),
        max_steps=collected["max_steps_per_episode"],
        notes=(*notes,),
    )


def _with_atari_frames(episode: dict[str, Any], atari: Atari, is_stacked: bool) -> dict[str, Any]:
    """Converts an episode's Atari screens to the single, small, grey frames that agents take."""
    screens = episode[OBSERVATIONS][:, -1] if is_stacked else episode[OBSERVATIONS]
    size = atari.screen_size
    if screens.shape[1:3] != (size, size):
        screens = np.array([as_frame(screen, size).astype(np.uint8) for screen in screens])
    return episode | {OBSERVATIONS: screens.reshape(len(screens), size, size)}
