"""Three small tasks in the units that their owners would use, each with the rule of thumb that they would follow.

They belong to the suite `control`, on which the defaults are checked. Their ids start with `munchausen/`.
"""

import math
from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces


class Task(gymnasium.Env):
    """An endless process that a time limit cuts into episodes."""

    episode_steps: int

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self._start()
        return np.array(self._readings(), np.float32), {}

    def step(self, action: int) -> tuple[np.ndarray, float, bool, bool, dict]:
        reward = self._advance(int(action))
        return np.array(self._readings(), np.float32), reward, False, False, {}

    @staticmethod
    def rule(observation: np.ndarray) -> int:
        """The action of the rule of thumb, whose one parameter is the best that a grid search found."""
        raise NotImplementedError

    def _start(self) -> None:
        raise NotImplementedError

    def _advance(self, action: int) -> float:
        raise NotImplementedError

    def _readings(self) -> list[Any]:
        raise NotImplementedError


class Inventory(Task):
    """A shop orders up to ten cases of 40 units each day, which arrive two days later. The reward is in dollars.

    It sees its stock, its two open orders and yesterday's demand. Demand that it cannot meet is lost.
    """

    episode_steps = 365
    observation_space = spaces.Box(0, np.inf, (4,), np.float32)
    action_space = spaces.Discrete(11)

    @staticmethod
    def rule(observation: np.ndarray, level: float = 530) -> int:
        """A base-stock rule: it orders what brings the stock and the open orders up to a level."""
        return int(np.clip(round((level - observation[:3].sum()) / 40), 0, 10))

    def _start(self) -> None:
        self._stock = 300.0
        self._orders = (0.0, 0.0)
        self._demand = 160.0

    def _advance(self, action: int) -> float:
        arriving, on_the_way = self._orders
        order = 40.0 * action
        self._orders = on_the_way, order
        self._demand = self.np_random.gamma(6, 160 / 6)
        available = min(self._stock + arriving, 2_500)  # The warehouse holds no more.
        sold = min(available, self._demand)
        self._stock = available - sold
        return 25 * sold - 12 * order - 2.5 * self._stock - (250 if order else 0)

    def _readings(self) -> list[Any]:
        return [self._stock, *self._orders, self._demand]


class Heating(Task):
    """A house sets its heater to 0, 2, 4 or 6 kW each half hour, for a week. The reward is minus a cost in dollars.

    It sees the temperatures inside and outside in kelvin, the hour, and the price of a kWh, which is highest in the
    evening. Besides the electricity, it pays for the square of each kelvin by which it misses 294 K.
    """

    episode_steps = 336
    observation_space = spaces.Box(0, 1_000, (4,), np.float32)
    action_space = spaces.Discrete(4)

    @staticmethod
    def rule(observation: np.ndarray, set_point: float = 294.5) -> int:
        """A proportional thermostat: one step more for each half kelvin below the set point."""
        return int(np.clip(math.ceil(2 * (set_point - observation[0])), 0, 3))

    def _start(self) -> None:
        self._inside = self.np_random.uniform(291, 295)
        self._weather = 0.0
        self._hour = 0.0

    def _advance(self, action: int) -> float:
        _, outside, _, price = self._readings()
        energy = 2.0 * action * 0.5
        self._inside += 0.4 * energy - 0.04 * (self._inside - outside)
        self._weather = 0.98 * self._weather + self.np_random.normal(0, 0.5)
        self._hour = (self._hour + 0.5) % 24
        return -price * energy - 0.05 * (self._inside - 294) ** 2

    def _readings(self) -> list[Any]:
        outside = 279 + self._weather + 4 * math.cos(2 * math.pi * (self._hour - 15) / 24)
        return [self._inside, outside, self._hour, 0.4 if 17 <= self._hour < 21 else 0.15]


class Maintenance(Task):
    """A pump is run or serviced in each shift. The reward is in euros, and a rare breakdown costs 25 shifts' income.

    It sees a vibration sensor in raw counts, which rise with wear that it cannot see, and the hours since a service.
    """

    episode_steps = 500
    observation_space = spaces.Box(0, 65_535, (2,), np.float32)
    action_space = spaces.Discrete(2)

    @staticmethod
    def rule(observation: np.ndarray, threshold: float = 33_060) -> int:
        """Services the pump when it vibrates more than a threshold."""
        return int(observation[0] > threshold)

    def _start(self) -> None:
        self._wear = 0.0
        self._hours = 0.0

    def _advance(self, action: int) -> float:
        if action:
            self._start()
            return -12_000.0
        self._wear += self.np_random.exponential(0.03)
        self._hours += 8
        if self.np_random.random() < 0.2 * self._wear**4:
            self._start()
            return -100_000.0
        return 4_000.0

    def _readings(self) -> list[Any]:
        return [round(32_768 + 600 * self._wear + self.np_random.normal(0, 20)), self._hours]


def register() -> None:
    """Adds the tasks to Gymnasium's registry."""
    for task in (Heating, Inventory, Maintenance):
        name = f"munchausen/{task.__name__}-v0"
        if name not in gymnasium.registry:
            gymnasium.register(name, f"{__name__}:{task.__name__}", max_episode_steps=task.episode_steps)
