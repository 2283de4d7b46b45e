"""Atari games through ale-py's native vector environment, under Dopamine's protocol."""

import dataclasses
import functools
from typing import Any

import ale_py
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from munchausen.envs.backend import Outcome
from munchausen.envs.consoles import SwitchedConsoles
from munchausen.machine import cpu_threads
from munchausen.settings import Checked, Count, PositiveCount, Share
from munchausen.spec import Field, Spec

ATARI_TIME_LIMIT = 27_000  # Agent steps: 30 minutes of play.

_NATIVE_SCREEN: dict[str, Any] = {"img_height": 210, "img_width": 160, "grayscale": False, "maxpool": False}
_OPENINGS = 8


@dataclasses.dataclass(frozen=True)
class Atari(Checked):
    """The Atari protocol. The defaults are those of Machado et al. 2018, as Dopamine runs them."""

    sticky_action_probability: Share = 0.25
    noop_max: Count = 0
    terminal_on_life_loss: bool = False
    full_action_space: bool = False
    frame_skip: PositiveCount = 4
    screen_size: PositiveCount = 84
    # The console's game-select and difficulty switches. None leaves the game's own default.
    mode: Count | None = None
    difficulty: Count | None = None


class AtariBackend:
    """`count` copies of a game, stepped by ALE's own threads."""

    time_limit: int | None = None
    looks_inside_wrappers = False
    reseed_period = 10_000  # Seeding reloads the ROM, which takes as long as several hundred steps.

    def __init__(self, game: str, count: int, protocol: Atari, render: bool = False) -> None:
        ale_py.ALEInterface.setLoggerMode(ale_py.LoggerMode.Error)
        options: dict[str, Any] = {
            "num_threads": min(count, cpu_threads()),
            "repeat_action_probability": protocol.sticky_action_probability,
            "noop_max": protocol.noop_max,
            "full_action_space": protocol.full_action_space,
            "frameskip": protocol.frame_skip,
            "img_height": protocol.screen_size,
            "img_width": protocol.screen_size,
            "use_fire_reset": False,
            "reward_clipping": False,
            "stack_num": 1,
            "autoreset_mode": "SameStep",
            # ALE's own cap never shows the last frame, so the caller counts steps instead.
            "max_num_frames_per_episode": 2**30,
        }
        make: Any = AtariVectorEnv
        if protocol.mode is not None or protocol.difficulty is not None:
            make = functools.partial(SwitchedConsoles, mode=protocol.mode, difficulty=protocol.difficulty)
        self._games = make(game, count, **options)
        # The vector environment cannot render, so a twin in colour is played alongside.
        self._twin = make(game, count, **options | _NATIVE_SCREEN) if render else None
        self.classes: list[type] = [AtariVectorEnv]
        self.notes: list[str] = []
        self.frame_rate = 60 / protocol.frame_skip
        self._terminal_on_life_loss = protocol.terminal_on_life_loss
        self._restarted = np.zeros(count, bool)  # Rows that ALE has just reset by itself.
        self._lives, self._is_stepping = np.zeros(count, np.int32), False
        screen = Field((protocol.screen_size,) * 2, "uint8", 0, 255)
        self.spec = Spec(screen, int(self._games.single_action_space.n))

    def reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> np.ndarray:
        if seeds is None:
            self._reset(rows[~self._restarted[rows]], None)
        else:
            self._reset(rows, seeds)
            # In some games the opening depends on the number of resets since the ROM was loaded,
            # and not on the seed.
            for done in range(_OPENINGS - 1):
                self._reset(rows[seeds % _OPENINGS > done], None)
        self._restarted[rows] = False
        return self._screens[rows, 0]

    def send(self, actions: np.ndarray) -> None:
        self._games.send(actions)
        self._is_stepping = True

    def step(self, actions: np.ndarray) -> Outcome:
        if not self._is_stepping:
            self.send(actions)
        lives, self._is_stepping = self._lives, False
        self._screens, reward, terminated, truncated, info = self._games.recv()
        if self._twin:
            self._colour_screens = self._twin.step(actions)[0]
        self._lives, self._restarted = info["lives"], terminated | truncated
        screens = self._screens[:, 0]
        if self._restarted.any():
            screens = np.where(self._restarted[:, None, None], info["final_obs"][:, 0], screens)
        lost_life = self._terminal_on_life_loss and self._lives < lives
        return Outcome(screens, reward.astype(np.float64), terminated, truncated, lost_life)

    def attributes(self) -> dict[str, int]:
        return {}

    def render(self) -> np.ndarray:
        return self._colour_screens[0, 0]

    def close(self) -> None:
        if self._is_stepping:
            self._games.recv()
            self._is_stepping = False
        self._games.close()

    def _reset(self, rows: np.ndarray, seeds: np.ndarray | None) -> None:
        if not len(rows):
            return
        mask = np.zeros(len(self._restarted), bool)
        mask[rows] = True
        options = None if mask.all() else {"reset_mask": mask}
        self._screens, info = self._games.reset(seed=seeds, options=options)
        self._lives = info["lives"]
        if self._twin:
            self._colour_screens = self._twin.reset(seed=seeds, options=options)[0]
