"""JAX environments with known values. They have gymnax's interface, and do not need gymnax."""

import flax.struct
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces


@flax.struct.dataclass
class Params:
    max_steps_in_episode: int = 7


class Probe:
    """The state is the time, and one more number."""

    default_params = Params()

    def observation_space(self, params):
        return spaces.Box(-1, 1, (1,))

    def action_space(self, params):
        return spaces.Discrete(2)

    def reset(self, key, params):
        state = 0, self.first(key)
        return self.observe(state), state

    def step(self, key, state, action, params):
        time = state[0] + 1
        value, reward, terminated = self.respond(time, state[1], action)
        truncated = time >= params.max_steps_in_episode
        info = {"final_observation": self.observe((time, value)), "time": time}
        pairs = self.reset(key, params), (info["final_observation"], (time, value))
        observation, state = jax.tree.map(lambda new, old: jnp.where(terminated | truncated, new, old), *pairs)
        return observation, state, reward, terminated, truncated, info

    def first(self, key):
        return 0.0

    def observe(self, state):
        return jnp.array([state[1]])


class Endless(Probe):
    """Pays 1 for ever."""

    def respond(self, time, value, action):
        return value, 1.0, False


class Chain(Probe):
    """A sign, then a blank. The episode's last step pays 1 if the first action matched the sign."""

    def first(self, key):
        return jax.random.rademacher(key, (), jnp.float32)

    def respond(self, time, value, action):
        return jnp.where((value > 0) == action, 0.3, -0.3), (time == 2) & (value > 0), time == 2


class Walk(Probe):
    """Has no chance in it. Actions step left and right, and pay the position, until it is 3 away."""

    def observation_space(self, params):
        return spaces.Box(-3, 3, (1,))

    def respond(self, time, value, action):
        value += 2 * action - 1
        return value, value, abs(value) == 3


class Masked(Probe):
    """The illegal action would pay most. It changes at every step."""

    def observation_space(self, params):
        return spaces.Dict({"time": spaces.Discrete(8), "action_mask": spaces.Box(0, 1, (3,))})

    def action_space(self, params):
        return spaces.Discrete(3)

    def observe(self, state):
        return {"time": state[0], "action_mask": np.arange(3) != state[0] % 3}

    def respond(self, time, value, action):
        return value, jnp.where(action == (time - 1) % 3, 100.0, 1.0), False


class WithOneDone:
    """An environment under gymnax's older interface, which tells neither a time limit nor the last observation."""

    def __init__(self, env):
        self.env = env

    def __getattr__(self, name):
        return getattr(self.env, name)

    def step(self, *arguments):
        observation, state, reward, terminated, truncated, _ = self.env.step(*arguments)
        return observation, state, reward, terminated | truncated, {}
