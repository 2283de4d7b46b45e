"""Environments so simple that their Q-values are known."""

import gymnasium
import numpy as np
from gymnasium import spaces


class Probe(gymnasium.Env):
    observation_space = spaces.Box(-1, 1, (1,))
    action_space = spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.state = 0, self.first_state()
        return self.observe(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.time += 1
        reward, terminated = self.respond(action)
        return self.observe(), reward, terminated, False, {}

    def first_state(self):
        return 0.0

    def observe(self):
        return np.float32([self.state])


class Endless(Probe):
    """Pays 1 for ever."""

    def respond(self, action):
        return 1.0, False


class Chain(Probe):
    """A sign, then a blank. The episode's last step pays 1 if the first action matched the sign."""

    def first_state(self):
        return self.np_random.choice([-1.0, 1.0])

    def respond(self, action):
        if self.time == 1:
            self.state = 0.3 if (self.state > 0) == action else -0.3
            return 0.0, False
        return float(self.state > 0), True


class Numbered(Probe):
    """Shows (copy, episode, time), pays the time, and terminates at random."""

    observation_space = spaces.Box(0, np.inf, (3,))
    copies = 0

    def __init__(self, steps=None):
        self.copy, self.episode, self.steps = Numbered.copies, 0, [] if steps is None else steps
        Numbered.copies += 1

    def first_state(self):
        self.episode += 1

    def observe(self):
        return np.float32([self.copy, self.episode, self.time])

    def respond(self, action):
        terminated = self.np_random.random() < 0.15
        self.steps.append((self.copy, self.episode, self.time - 1, action, terminated))
        return float(self.time), terminated


class Mixed(Probe):
    """A dict of several kinds, and actions 5 to 7. It pays for naming the colour."""

    observation_space = spaces.Dict(
        colour=spaces.Discrete(3, start=-1),
        parts=spaces.Tuple([spaces.MultiBinary(2), spaces.MultiDiscrete([2, 3], start=[1, 1])]),
        reading=spaces.Box(-np.inf, np.inf, (2,), np.float64),
    )
    action_space = spaces.Discrete(3, start=5)

    def first_state(self):
        return int(self.np_random.integers(-1, 2))

    def observe(self):
        return {"reading": np.zeros(2), "colour": self.state, "parts": (np.int8([0, 1]), np.array([2, 3]))}

    def respond(self, action):
        return float(action == self.state + 6), True


class Picture(Probe):
    """Pays for saying whether the picture is lit."""

    def __init__(self, shape=(40, 40, 3)):
        self.observation_space = spaces.Box(0, 255, shape, np.uint8)

    def first_state(self):
        return int(self.np_random.integers(2))

    def observe(self):
        return np.full(self.observation_space.shape, 255 * self.state, np.uint8)

    def respond(self, action):
        return float(action == self.state), True


class TMaze(Probe):
    """A cue, a corridor, and a junction `length` steps on. Turning the cue's way pays 1, and the other way −1.

    If the agent `walks`, it has four moves, and pays 0.025 for each that does not lead on (after Bakker 2001).
    Otherwise it is carried along, and its two actions are the turns.
    """

    observation_space = spaces.Box(-1, 1, (2,))

    def __init__(self, length=20, walks=True):
        self.length, self.walks = length, walks
        self.action_space = spaces.Discrete(4 if walks else 2)

    def first_state(self):
        self.cue = self.np_random.choice([-1, 1])
        return 0

    def observe(self):
        return np.float32([self.cue * (self.time == 0), self.state == self.length])

    def respond(self, action):
        if self.state == self.length and action < 2:
            return float(self.cue * (2 * action - 1)), True
        move = [0, 0, 1, -1][action] if self.walks else 1
        before, self.state = self.state, min(max(self.state + move, 0), self.length)
        return -0.025 * (self.state <= before), False
