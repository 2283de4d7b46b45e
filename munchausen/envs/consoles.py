"""Atari games in another mode or difficulty, which ale-py's vector environment cannot set."""

from typing import Any

import ale_py
import gymnasium
import numpy as np

from munchausen.envs.screens import as_frame
from munchausen.errors import InputError


class SwitchedConsoles:
    """As much of `AtariVectorEnv` as the Atari backend uses, on single emulators that this thread steps."""

    def __init__(self, game: str, count: int, *, mode: int | None, difficulty: int | None, **options: Any) -> None:
        self._game, self._mode, self._difficulty, self._options = game, mode, difficulty, options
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
        count, skip = len(self._consoles), self._options["frameskip"]
        rewards, over = np.zeros(count), np.zeros(count, bool)
        for row, console in enumerate(self._consoles):
            screens = []
            for frame in range(skip):
                rewards[row] += console.act(self._action_set[actions[row]])
                over[row] = console.game_over()
                if frame >= skip - 2 or over[row]:
                    screens.append(self._screen(console))
                if over[row]:
                    break
            self._frames[row], self._lives[row] = self._frame(screens), console.lives()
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
        self._frames[row], self._lives[row] = self._frame([self._screen(console)]), console.lives()

    def _screen(self, console: ale_py.ALEInterface) -> np.ndarray:
        return console.getScreenGrayscale() if self._options.get("grayscale", True) else console.getScreenRGB()

    def _frame(self, screens: list[np.ndarray]) -> np.ndarray:
        """The last screens, max-pooled and shrunk. A colour screen is for a video, and stays as it is."""
        if screens[-1].ndim == 3:
            return screens[-1]
        return as_frame(np.max(screens, axis=0), self._options["img_height"]).astype(np.uint8)
