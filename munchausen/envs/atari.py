"""Atari games through ale-py's native vector environment, under Dopamine's protocol."""

import dataclasses
import functools
from typing import Any

import ale_py
import gymnasium
import numpy as np
from ale_py.vector_env import AtariVectorEnv

from munchausen.envs.backend import Outcome
from munchausen.errors import InputError
from munchausen.machine import cpu_threads
from munchausen.settings import Checked, Count, PositiveCount, Share
from munchausen.spec import Field, Spec

ATARI_TIME_LIMIT = 27_000  # Agent steps: 30 minutes of play.

_SCREEN_WIDTH = 160
_LUMINANCE = np.array([0.2989, 0.587, 0.114], np.float32)
_NATIVE_SCREEN: dict[str, Any] = {"img_height": 210, "img_width": _SCREEN_WIDTH, "grayscale": False, "maxpool": False}
_OPENINGS = 8  # A seed chooses among this many openings of a game, by how often it resets the emulator.


@dataclasses.dataclass(frozen=True)
class Atari(Checked):
    """The Atari protocol. The defaults are those of Machado et al. 2018, as Dopamine runs them.

    Args:
        sticky_action_probability: The chance that a frame repeats the previous action.
        noop_max: The most no-op actions at an episode's start.
        terminal_on_life_loss: Whether the learner sees a lost life as a termination. Scores are still of whole games.
        full_action_space: Whether all 18 actions are offered, or only those that the game uses.
        frame_skip: The frames of one agent step.
        screen_size: The side of the grey image, in pixels.
        mode: The console's game-select switch. None leaves the game's own default.
        difficulty: The console's difficulty switch. None leaves the game's own default.
    """

    sticky_action_probability: Share = 0.25
    noop_max: Count = 0
    terminal_on_life_loss: bool = False
    full_action_space: bool = False
    frame_skip: PositiveCount = 4
    screen_size: PositiveCount = 84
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
            make = functools.partial(SingleEmulators, mode=protocol.mode, difficulty=protocol.difficulty)
        self._games = make(game, count, **options)
        # The vector environment cannot render, so a second set of games, in colour, is given the same actions.
        self._colour_games = make(game, count, **options | _NATIVE_SCREEN) if render else None
        self.classes: list[type] = [AtariVectorEnv]
        self.notes: list[str] = []
        self.frame_rate = 60 / protocol.frame_skip
        self._terminal_on_life_loss = protocol.terminal_on_life_loss
        self._restarted = np.zeros(count, bool)  # Rows that ALE has just reset by itself.
        self._lives = np.zeros(count, np.int32)
        self._is_stepping = False  # Whether actions have been sent whose results are not yet received.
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
        self._is_stepping = False
        self._screens, reward, terminated, truncated, info = self._games.recv()
        if self._colour_games:
            self._colour_screens = self._colour_games.step(actions)[0]
        lost_life = self._terminal_on_life_loss and info["lives"] < self._lives
        self._lives = info["lives"]
        self._restarted = terminated | truncated
        screens = self._screens[:, 0]
        if self._restarted.any():
            screens = np.where(self._restarted[:, None, None], info["final_obs"][:, 0], screens)
        return Outcome(screens, reward.astype(np.float64), terminated, truncated, lost_life)

    def info_numbers(self, rows: np.ndarray) -> list[dict[str, float]]:
        return []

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
        if self._colour_games:
            self._colour_screens = self._colour_games.reset(seed=seeds, options=options)[0]


class SingleEmulators:
    """Stands in for `AtariVectorEnv`, which cannot set a mode or a difficulty, by stepping single emulators in turn."""

    def __init__(self, game: str, count: int, *, mode: int | None, difficulty: int | None, **options: Any) -> None:
        self._game = game
        self._mode = mode
        self._difficulty = difficulty
        self._options = options
        self._consoles = [ale_py.ALEInterface() for _ in range(count)]
        self._generators = [np.random.default_rng(0) for _ in range(count)]
        self._seed(0, seed=0)
        first = self._consoles[0]
        self._action_set = first.getLegalActionSet() if options["full_action_space"] else first.getMinimalActionSet()
        self.single_action_space = gymnasium.spaces.Discrete(len(self._action_set))
        self._frames = np.stack([self._frame([self._screen(first)])] * count)
        self._lives = np.zeros(count, np.int32)

    def reset(self, *, seed: np.ndarray | None, options: dict | None) -> tuple[np.ndarray, dict]:
        rows = np.flatnonzero(options["reset_mask"]).tolist() if options else range(len(self._consoles))
        for index, row in enumerate(rows):
            if seed is not None:
                self._seed(row, int(seed[index]))
            self._restart(row)
        return self._frames[:, None].copy(), {"lives": self._lives.copy()}

    def send(self, actions: np.ndarray) -> None:
        self._actions = actions.copy()

    def recv(self) -> tuple:
        return self.step(self._actions)

    def step(self, actions: np.ndarray) -> tuple:
        count = len(self._consoles)
        skip = self._options["frameskip"]
        rewards = np.zeros(count)
        over = np.zeros(count, bool)
        for row, console in enumerate(self._consoles):
            screens = []
            for frame in range(skip):
                rewards[row] += console.act(self._action_set[actions[row]])
                over[row] = console.game_over()
                if frame >= skip - 2 or over[row]:
                    screens.append(self._screen(console))
                if over[row]:
                    break
            self._observe(row, screens)
        last_frames = self._frames[:, None].copy()
        for row in np.flatnonzero(over).tolist():
            self._restart(row)
        info = {"lives": self._lives.copy(), "final_obs": last_frames}
        return self._frames[:, None].copy(), rewards, over, np.zeros(count, bool), info

    def close(self) -> None:
        self._consoles = []

    def _seed(self, row: int, seed: int) -> None:
        console = self._consoles[row]
        self._generators[row] = np.random.default_rng(seed)
        console.setInt("random_seed", seed)
        console.setFloat("repeat_action_probability", self._options["repeat_action_probability"])
        console.loadROM(str(ale_py.roms.get_rom_path(self._game)))
        for name, value, choices, set_switch in (
            ("mode", self._mode, console.getAvailableModes(), console.setMode),
            ("difficulty", self._difficulty, console.getAvailableDifficulties(), console.setDifficulty),
        ):
            if value is None:
                continue
            if value not in choices:
                raise InputError(f"Atari.{name} must be one of {choices} in this game, not {value}.")
            set_switch(value)

    def _restart(self, row: int) -> None:
        console = self._consoles[row]
        console.reset_game()
        for _ in range(self._generators[row].integers(self._options["noop_max"] + 1)):
            console.act(ale_py.Action.NOOP)
            if console.game_over():
                console.reset_game()
        self._observe(row, [self._screen(console)])

    def _observe(self, row: int, screens: list[np.ndarray]) -> None:
        self._frames[row] = self._frame(screens)
        self._lives[row] = self._consoles[row].lives()

    def _screen(self, console: ale_py.ALEInterface) -> np.ndarray:
        return console.getScreenGrayscale() if self._options.get("grayscale", True) else console.getScreenRGB()

    def _frame(self, screens: list[np.ndarray]) -> np.ndarray:
        """The last screens, max-pooled and shrunk. A colour screen is for a video, and stays as it is."""
        if screens[-1].ndim == 3:
            return screens[-1]
        return as_frame(np.max(screens, axis=0), self._options["img_height"]).astype(np.uint8)


def as_frame(observation: np.ndarray, size: int) -> np.ndarray:
    """Makes a raw ALE screen grey and shrinks it to [size, size], as in training. Other arrays pass through."""
    screen = np.asarray(observation)
    if screen.ndim not in (2, 3) or screen.shape[1] != _SCREEN_WIDTH:
        return screen
    grey = (screen @ _LUMINANCE).round() if screen.ndim == 3 else screen
    return (_area_weights(len(grey), size) @ grey @ _area_weights(_SCREEN_WIDTH, size).T).round()


@functools.cache
def _area_weights(before: int, after: int) -> np.ndarray:
    """The matrix [after, before] that resizes an axis by area: the share of each new pixel that each old one covers."""
    edges = np.linspace(0, before, after + 1)[:, None]
    return (np.diff(np.clip(edges - np.arange(before), 0, 1), axis=0) * after / before).astype(np.float32)
