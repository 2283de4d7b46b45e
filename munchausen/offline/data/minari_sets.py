"""Minari's data sets, read and written through its own package."""

import contextlib
import dataclasses
import functools
import json
import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np

from munchausen.envs import Atari, Environment
from munchausen.envs.screens import as_frame
from munchausen.envs.spaces import as_spaces, read_spaces
from munchausen.errors import InputError, require_extra
from munchausen.offline.data.arrays import gather_episodes, read_episodes
from munchausen.offline.data.episodes import Episodes, Origin, spread
from munchausen.offline.data.stored import known_environment
from munchausen.runs.storage.descriptions import describe
from munchausen.runs.storage.files import PARTIAL, check_version, writing
from munchausen.spec import Spec

FORMAT = 1  # Of the entry that `collect` adds to the metadata.
METADATA = "metadata.json"
ID = re.compile(r"(?:[-\w]+/)*[-\w]+-v[0-9]+")

_RAW_SCREEN_WIDTH = 160
_WRITE_BYTES = 32 << 20


def folder_of(dataset_id: str) -> Path:
    return Path(os.environ.get("MINARI_DATASETS_PATH", "~/.minari/datasets")).expanduser() / dataset_id


def destination(name: str) -> tuple[Path, str]:
    """The folder and the id of a new data set. A name such as me/walks-v0 is an id, unless `me` is a folder here."""
    is_id = ID.fullmatch(name) and not Path(name.partition("/")[0]).is_dir()
    folder = folder_of(name) if is_id else Path(name).expanduser()
    if folder.is_file() or (folder.is_dir() and (any(folder.iterdir()) or folder.samefile("."))):
        raise InputError(f"{folder} exists. Give the data set another name.")
    stem = re.sub(r"[^-\w]+", "_", folder.name)
    return folder, name if is_id else stem if ID.fullmatch(stem) else f"{stem}-v0"


def require_minari() -> None:
    require_extra("Minari's format", "offline", "minari", "h5py", "PIL")


def read_minari(folder: Path, share: float) -> Episodes:
    """`folder` holds the metadata."""
    require_minari()
    import minari

    # Minari would work out missing spaces by importing whatever the file names.
    if not {"observation_space", "action_space"} <= json.loads((folder / METADATA).read_bytes()).keys():
        raise InputError(f"Its {METADATA} does not give the observation_space and the action_space.")
    return read_opened(minari.MinariDataset(folder), share)


def read_opened(dataset: Any, share: float) -> Episodes:
    origin, storage = _origin(dataset), dataset.storage
    indices = np.asarray(dataset.episode_indices)[spread(dataset.total_episodes, share)] if len(dataset) else []
    given = storage.get_episodes(indices)
    if origin.spec and not any(field.is_image for field in origin.spec.fields):
        # Minari's time goes by the episode, so one pass is quicker. Images could not be held twice.
        return read_episodes([*given], origin, 1)
    lengths = [int(metadata["total_steps"]) for metadata in storage.get_episode_metadata(indices)]
    is_atari = origin.environment and origin.environment.is_atari
    if is_atari and (dataset.observation_space.shape or ())[1:2] == (_RAW_SCREEN_WIDTH,):
        origin, given = dataclasses.replace(origin, spec=None), map(_with_small_frames, given)
    return gather_episodes(lengths, given, origin)


def write_minari(
    folder: Path,
    episodes: Iterable[dict[str, Any]],
    spec: Spec,
    environment: Environment,
    max_steps: int | None,
    **facts: str,
) -> None:
    """Writes images without loss. `folder` appears only once it is complete."""
    import minari
    from minari.data_collector import EpisodeBuffer
    from minari.dataset.minari_storage import MinariStorage

    own = {"format": FORMAT, "environment": describe(environment), "max_steps_per_episode": max_steps}
    with writing(folder):
        folder.parent.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(PARTIAL, f".{folder.name}-", folder.parent)
    with scratch:
        (partial := Path(scratch.name).absolute() / folder.name).mkdir()
        storage = MinariStorage.new(
            partial / "data", *as_spaces(spec), _env_spec(spec, environment, max_steps), jpeg_encoding=False
        )
        storage.update_metadata(facts | {"minari_version": minari.__version__, "munchausen": own})
        for group in _grouped(episodes):
            with writing(folder):
                storage.update_episodes([EpisodeBuffer(**episode) for episode in group])
        with writing(folder):
            partial.replace(folder)


def _env_spec(spec: Spec, environment: Environment, max_steps: int | None) -> Any:
    """How Minari's users can make the same environment, if they can."""
    # Gymnasium's own Atari games show other frames, and it keeps masks out of observations.
    if not environment.is_plain or environment.is_atari or spec.masked:
        return None
    registered = environment.registration()
    limit = max_steps or registered.max_episode_steps
    env_spec = dataclasses.replace(registered, kwargs=registered.kwargs | environment.kwargs, max_episode_steps=limit)
    with contextlib.suppress(TypeError, ValueError):  # Its entry point or its arguments may be objects.
        return env_spec.to_json() and env_spec
    return None


def _origin(dataset: Any) -> Origin:
    metadata = dataset.storage.metadata
    references = metadata.get("ref_min_score"), metadata.get("ref_max_score")
    spec = read_spaces(dataset.observation_space, dataset.action_space)
    origin = functools.partial(Origin, dataset.id, spec, reference_scores=None if None in references else references)
    if own := metadata.get("munchausen"):
        check_version(dataset.storage.data_path / METADATA, own["format"], FORMAT)
        return origin(known_environment(own["environment"]), own["max_steps_per_episode"])
    stated = json.loads(metadata.get("eval_env_spec") or metadata.get("env_spec") or "null")
    if not stated or not (environment := known_environment(Environment(stated["id"]))):
        return origin()
    if environment.is_atari:
        return origin(environment)
    registered = environment.registration()
    kwargs = {key: value for key, value in stated["kwargs"].items() if value != registered.kwargs.get(key)}
    kwargs.pop("render_mode", None)
    max_steps = None if stated["max_episode_steps"] == registered.max_episode_steps else stated["max_episode_steps"]
    return origin() if stated.get("additional_wrappers") else origin(Environment(stated["id"], kwargs), max_steps)


def _with_small_frames(episode: dict[str, Any]) -> dict[str, Any]:
    frames = [as_frame(screen, Atari.screen_size).astype(np.uint8) for screen in episode["observations"]]
    return episode | {"observations": np.array(frames)}


def _grouped(episodes: Iterable[dict[str, Any]]) -> Iterator[list[dict[str, Any]]]:
    """Minari opens and measures its file for each write, so short episodes are written together."""
    group, size = [], 0
    for episode in episodes:
        group.append(episode)
        size += sum(array.nbytes for array in jax.tree.leaves(episode))
        if size > _WRITE_BYTES:
            yield group
            group, size = [], 0
    yield group
