"""Films one episode as a GIF or an MP4."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from munchausen.agents.actor import AnyActor
from munchausen.envs import EnvBatch
from munchausen.errors import InputError, require_extra
from munchausen.machine import nearest_existing
from munchausen.runs.evaluation import Player
from munchausen.spec import Tree

_LEAST_HEIGHT = 200


def check_video_path(path: Path) -> None:
    """Refuses, before any episode is played, a video that could not be written."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"The video's name must end in .gif or .mp4: {path}")
    folder = nearest_existing(path.parent)
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write the video to {path}.")
    require_extra("Video", "video", "PIL", "imageio_ffmpeg")


def film(actor: AnyActor, params: Tree, envs: EnvBatch, rng: np.random.Generator, path: Path) -> None:
    """Plays the first row's episode. Pictures are encoded as they come."""
    pictures = _pictures(actor, params, envs, rng)
    first = next(pictures)
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".gif":
        from PIL import Image

        duration = max(1000 / envs.backend.frame_rate, 20)  # Browsers slow down anything faster.
        rest = map(Image.fromarray, pictures)
        Image.fromarray(first).save(path, save_all=True, append_images=rest, duration=duration, loop=0)
        return

    import imageio_ffmpeg

    size, rate = first.shape[1::-1], envs.backend.frame_rate
    encoder = imageio_ffmpeg.write_frames(str(path.resolve()), size, fps=rate, macro_block_size=2)
    with contextlib.closing(encoder):
        encoder.send(None)
        encoder.send(first)
        for picture in pictures:
            encoder.send(picture)


def _pictures(actor: AnyActor, params: Tree, envs: EnvBatch, rng: np.random.Generator) -> Iterator[np.ndarray]:
    player = Player(actor, params, envs, rng)
    for count in itertools.count():
        step = player.step()
        if step.finished[0] and count:  # The environment already shows the next episode.
            return
        picture = envs.backend.render()
        zoom = -(-_LEAST_HEIGHT // len(picture))
        yield picture.repeat(zoom, 0).repeat(zoom, 1)
        if step.finished[0]:
            return
