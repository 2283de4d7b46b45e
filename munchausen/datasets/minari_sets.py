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

from munchausen.datasets import recorded
from munchausen.datasets.arrays import Reading, gather_episodes
from munchausen.datasets.episodes import OBSERVATIONS, REWARDS, Episodes, Origin, spread
from munchausen.datasets.keys import sort_keys
from munchausen.datasets.stored import known_environment, own_environment
from munchausen.datasets.text import numeric_space
from munchausen.datasets.wording import brief
from munchausen.envs import Atari
from munchausen.envs.screens import as_frame
from munchausen.envs.spaces import read_spaces
from munchausen.errors import InputError, require_extra
from munchausen.storage.files import check_version

FORMAT = 2  # Of the entry that `collect` adds to the metadata.
METADATA, MAIN_FILE = "metadata.json", "main_data.hdf5"
ID = re.compile(r"(?:[-\w]+/)*[-\w]+-v[0-9]+")


def folder_of(dataset_id: str) -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / dataset_id


def require_minari() -> None:
    require_extra("Minari's format", "offline", "minari", "h5py", "PIL")


def is_data_folder(folder: Path) -> bool:
    return (folder / METADATA).exists() or (folder / MAIN_FILE).exists()


def read_minari(folder: Path, how: Reading, indices: Sequence[int] | None = None) -> Episodes:
    """`folder` is the data set's `data`. `indices` are the episodes of a data set that Minari has filtered."""
    require_minari()
    metadata = _metadata(folder)
    available = np.arange(metadata["total_episodes"]) if indices is None else np.asarray(indices)
    if not len(available):
        raise InputError("It holds no step.")
    chosen = available[spread(len(available), how.share)]
    storage = _storage(folder, metadata, chosen[0])
    stated = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "null")
    origin = _origin(folder, metadata, storage, stated)

    given = ({key: value for key, value in each.items() if key != "id"} for each in storage.get_episodes(chosen))
    if stated and recorded.is_atari(stated) and origin.environment and not origin.lacks_wrappers:
        atari, is_stacked = origin.environment.atari, recorded.has_frame_stacks(stated)
        given = (_with_agents_frames(each, atari, is_stacked) for each in given)
        frame = spaces.Box(0, 255, (atari.screen_size, atari.screen_size), np.uint8)
        origin = dataclasses.replace(origin, spec=read_spaces(frame, storage.action_space))
    named = (sort_keys(each, how.ignored_keys) for each in given)
    if origin.spec and not any(field.is_image for field in origin.spec.fields):
        # Minari's time goes by the episode, so one pass is quicker. Images could not be held twice.
        held = [*named]
        return gather_episodes([len(each.arrays[REWARDS]) for each in held], held, origin, None)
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
    if _numbers(version) > _numbers(minari.__version__):
        raise InputError(f"Minari {version} wrote it, and {minari.__version__} is installed. Upgrade minari.")
    return metadata


def _numbers(version: str) -> list[int]:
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


def _origin(folder: Path, metadata: dict[str, Any], storage: Any, stated: dict[str, Any] | None) -> Origin:
    references = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    origin = Origin(
        metadata.get("dataset_id") or folder.resolve().parent.name,
        reference_scores=None if None in references else (float(references[0]), float(references[1])),  # type: ignore[arg-type]
    )
    observation_space = numeric_space(storage.observation_space)
    if observation_space is None:
        raise InputError("Its observations are only text, and agents need numbers.")
    try:
        origin = dataclasses.replace(origin, spec=read_spaces(observation_space, storage.action_space))
    except InputError:  # Such as several discrete choices at once. Dataset.actions can say how to learn those.
        note = f"No agent can be evaluated on the data's action space, {brief(storage.action_space)}."
        return dataclasses.replace(origin, notes=(note,))

    own = metadata.get("munchausen")
    if not own:
        return recorded.with_recorded(origin, stated) if stated else origin
    check_version(folder / METADATA, own["format"], FORMAT)
    environment, notes = known_environment(own["environment"]), []
    if not environment:
        notes.append(
            "The data was recorded in an environment that needs its author's code, or a withheld secret. Under the "
            "same --env its arguments and time limit are restored, and any Environment.wrappers must be bound again."
        )
    if metadata["total_steps"] < own.get("planned_steps", 0):
        notes.append(f"Collecting stopped after {metadata['total_steps']:,} of {own['planned_steps']:,} steps.")
    return dataclasses.replace(
        origin,
        environment=environment,
        own_environment=own_environment(own["environment"]),
        max_steps=own["max_steps_per_episode"],
        notes=(*notes,),
    )


def _with_agents_frames(episode: dict[str, Any], atari: Atari, is_stacked: bool) -> dict[str, Any]:
    """Agents see small grey frames, and stack them themselves."""
    screens = episode[OBSERVATIONS][:, -1] if is_stacked else episode[OBSERVATIONS]
    size = atari.screen_size
    if screens.shape[1:3] != (size, size):
        screens = np.array([as_frame(screen, size).astype(np.uint8) for screen in screens])
    return episode | {OBSERVATIONS: screens.reshape(len(screens), size, size)}
