"""Films one episode as a GIF or an MP4."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np

from munchausen.agents import AnyActor
from munchausen.envs import EnvBatch
from munchausen.errors import InputError, require_extra
from munchausen.machine import nearest_existing
from munchausen.runs.evaluation import Player
from munchausen.spec import Tree
from munchausen.storage.files import atomic, foreign_file

_LEAST_HEIGHT = 200
_LONGEST = 27_000  # Steps, for an episode that has no time limit and may never end.
# A comment in each video, by which a later one knows that it may replace the file.
_MARK = "Filmed by munchausen"


def check_video_path(path: Path) -> None:
    """Refuses, before any episode is played, a video that could not be written."""
    if path.suffix.lower() not in (".gif", ".mp4"):
        raise InputError(f"The video's name must end in .gif or .mp4: {path}")
    folder = nearest_existing(path.parent)
    if path.is_dir() or not folder.is_dir() or not os.access(folder, os.W_OK):
        raise InputError(f"Cannot write the video to {path}.")
    if path.exists() and _MARK.encode() not in path.read_bytes():
        raise foreign_file(path)
    require_extra("Video", "video", "PIL", "imageio_ffmpeg")


def film(actor: AnyActor, params: Tree, envs: EnvBatch, rng: np.random.Generator, path: Path) -> None:
    """Plays the first row's episode. Pictures are encoded as they come."""
    pictures = _pictures(actor, params, envs, rng)
    first = next(pictures)
    with atomic(path) as file:
        if path.suffix.lower() == ".gif":
            _write_gif(file, first, pictures, envs.backend.frame_rate)
        else:
            _write_mp4(Path(file.name), first, pictures, envs.backend.frame_rate)


def _write_gif(file: BinaryIO, first: np.ndarray, pictures: Iterator[np.ndarray], rate: float) -> None:
    from PIL import Image

    duration = max(1000 / rate, 20)  # Browsers slow down anything faster.
    rest = map(Image.fromarray, pictures)
    Image.fromarray(first).save(
        file, "GIF", save_all=True, append_images=rest, duration=duration, loop=0, comment=_MARK
    )


def _write_mp4(path: Path, first: np.ndarray, pictures: Iterator[np.ndarray], rate: float) -> None:
    import imageio_ffmpeg

    size = first.shape[1::-1]
    options = ["-f", "mp4", "-metadata", f"comment={_MARK}"]
    encoder = imageio_ffmpeg.write_frames(
        str(path.resolve()), size, fps=rate, macro_block_size=2, output_params=options
    )
    with contextlib.closing(encoder):
        encoder.send(None)
        encoder.send(first)
        for picture in pictures:
            encoder.send(picture)


def _pictures(actor: AnyActor, params: Tree, envs: EnvBatch, rng: np.random.Generator) -> Iterator[np.ndarray]:
    player = Player.of(actor, params, envs, rng)
    for count in range(envs.time_limit or _LONGEST):
        step = player.step()
        if step.finished[0] and count:  # The environment already shows the next episode.
            return
        picture = envs.backend.render()
        zoom = -(-_LEAST_HEIGHT // len(picture))
        yield picture.repeat(zoom, 0).repeat(zoom, 1)
        if step.finished[0]:
            return
