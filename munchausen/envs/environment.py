"""Names an environment, and opens batches of it."""

import dataclasses
import functools
import inspect
import warnings
from collections.abc import Callable
from dataclasses import field
from typing import Any

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, load_env_creator

from munchausen.envs import tasks
from munchausen.envs.atari import Atari, AtariBackend
from munchausen.envs.backend import Backend
from munchausen.envs.gymnasium_backend import GymnasiumBackend
from munchausen.envs.jax_backend import JaxBackend
from munchausen.envs.jax_env import GYMNAX, JaxEnv, gymnax_maker, is_jax_environment, with_parameters
from munchausen.envs.spaces import WithoutText, has_only_numbers_and_text, text_parts, with_bounds
from munchausen.envs.workers import WorkersBackend
from munchausen.errors import InputError, import_or_refuse, missing_extra, unknown
from munchausen.settings import Checked


@dataclasses.dataclass(frozen=True)
class Environment(Checked):
    """The description of an environment, from which copies can be opened.

    Args:
        id: A Gymnasium id, `module:id` to import a module first, `gymnax/id`, or a function that makes an environment.
        kwargs: The arguments that it is made with.
        wrappers: Functions from an environment to an environment, the innermost first.
        action_mask: Whether to keep to the environment's action masks, if it has any.
        observation_bounds: (low, high) by which a Box observation is scaled, in place of the space's own bounds.
        atari: The protocol, for an Atari game.
    """

    id: str | Callable
    kwargs: dict = field(default_factory=dict)
    wrappers: tuple[Callable, ...] = ()
    action_mask: bool = True
    observation_bounds: tuple[float | tuple[float, ...], ...] | None = None
    atari: Atari = field(default_factory=Atari)

    @property
    def name(self) -> str:
        return self.id if isinstance(self.id, str) else getattr(self.id, "__name__", type(self.id).__name__)

    @property
    def is_atari(self) -> bool:
        return self.name.rpartition(":")[2].startswith("ALE/")

    @property
    def is_minatar(self) -> bool:
        return self.name.rpartition(":")[2].startswith("MinAtar/") or (
            self.is_gymnax and self.name.endswith("-MinAtar")
        )

    @property
    def is_gymnax(self) -> bool:
        return self.name.rpartition(":")[2].startswith(GYMNAX)

    @property
    def is_minigrid(self) -> bool:
        return self.name.rpartition(":")[2].startswith(("MiniGrid-", "BabyAI-"))

    @property
    def is_plain(self) -> bool:
        """Whether it opens without importing or calling code that it names, so that a stored file may choose it."""
        return isinstance(self.id, str) and ":" not in self.id and not self.id.startswith("GymV") and not self.wrappers

    def open(self, count: int, *, max_steps: int | None = None, render: bool = False, workers: int = 0) -> Backend:
        """`count` copies, here or in `workers`. `max_steps` takes the place of the environment's own time limit."""
        if workers and self.is_atari:
            raise InputError("Runner.num_workers is for Gymnasium environments. Atari already uses all the cores.")
        if workers and self.is_gymnax:
            raise InputError("Runner.num_workers is for Gymnasium environments. gymnax's run inside the compiled loop.")
        try:
            open_rows: Any = functools.partial(self._open, max_steps=max_steps, render=render)
            return WorkersBackend(open_rows, count, workers) if workers else open_rows(count)
        except gymnasium.error.DependencyNotInstalled as error:
            for extra in ("box2d", "mujoco"):
                if extra in str(error).lower():
                    raise missing_extra(self.name, extra) from error
            raise InputError(f"{self.name}: {error}") from error

    def probe(self) -> Backend:
        """Opens one copy and closes it again, so that its spaces and its time limit can be read."""
        backend = self.open(1)
        backend.close()
        return backend

    def check_known(self) -> None:
        """Refuses an id that nothing is registered under."""
        if self.is_gymnax:
            gymnax_maker(self.name)
        else:
            self.registration()

    def _open(self, count: int, max_steps: int | None, render: bool) -> Backend:
        if callable(self.id) or self.is_gymnax:
            make: Any = gymnax_maker(self.name) if self.is_gymnax else self.id
            first = make(**self.kwargs)
            if is_jax_environment(first):
                return self._jax_copies(first, count, max_steps)
            unused = [first]  # A simulator may be slow to open, so this one is the first of the copies.
            return self._copies(lambda **kwargs: unused.pop() if unused else make(**kwargs), count)
        registered = self.registration()
        if self.is_atari:
            if self.kwargs or self.wrappers or self.observation_bounds:
                raise InputError(
                    "Atari games run natively and take no Environment.kwargs, wrappers or observation_bounds. "
                    f"Their options are bound on Atari: {', '.join(f'Atari.{name}' for name in vars(self.atari))}."
                )
            return AtariBackend(registered.kwargs["game"], count, self.atari, render)

        entry_point = registered.entry_point
        creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
        _check_arguments(creator, self.kwargs)
        can_render = render and "rgb_array" in getattr(creator, "metadata", {}).get("render_modes", ["rgb_array"])
        make = functools.partial(
            gymnasium.make,
            registered,
            max_episode_steps=-1 if max_steps else None,
            disable_env_checker=True,
            **({"render_mode": "rgb_array"} if can_render else {}),
        )
        return self._copies(make, count)

    def registration(self) -> EnvSpec:
        """The id's entry in Gymnasium's registry, once the module that it names is imported."""
        module, _, name = self.name.rpartition(":")
        if module:
            import_or_refuse(module, f"No module {module!r} for {self.name!r} in the working directory.")
        if name.lower().startswith("minatar"):
            _register_minatar()
        if name.lower().startswith("munchausen/"):
            tasks.register()
        if self.is_minigrid:  # Importing the package registers its ids.
            import_or_refuse("minigrid", f"{name} needs MiniGrid: pip install minigrid")
        if name not in gymnasium.registry and name.endswith(("-MinAtar", "-bsuite", "-misc")):
            raise unknown("environment", name, [], f"Did you mean {GYMNAX + name!r}?")
        if name not in gymnasium.registry:
            usable = [id for id, spec in gymnasium.registry.items() if not _is_raw_atari(spec)]
            # Spelling alone would not suggest ALE/Pong-v5 for "Pong", so ids of the same game are tried first.
            same_game = [id for id in usable if _game(id).lower() == _game(name).lower()]
            hint = f"Did you mean {same_game[-1]!r}?" if same_game else "See `munchausen list`."
            near = [id for id in same_game if id.lower().startswith(name.lower()[:3])] if same_game else usable
            raise unknown("environment", name, near, hint)
        registered = gymnasium.registry[name]
        if _is_raw_atari(registered):
            raise InputError(f"{name} is a retired form of the game. Use 'ALE/{_game(name)}-v5'.")
        if getattr(registered.entry_point, "__name__", None) == "_raise_mujoco_py_error":
            raise InputError(f"{name} needs mujoco-py, which Gymnasium has dropped. Use '{_game(name)}-v4'.")
        return registered

    def _jax_copies(self, made: Any, count: int, max_steps: int | None) -> Backend:
        if self.observation_bounds:
            raise InputError("Environment.observation_bounds is for Gymnasium. Change this one's observation_space.")
        env, params = with_parameters(made)
        for wrapper in self.wrappers:
            if isinstance(wrapper, type) and issubclass(wrapper, gymnasium.Env):
                raise InputError(
                    f"{wrapper.__name__} is a wrapper for Gymnasium, and {self.name} is a JAX environment."
                )
            env = wrapper(env)  # type: ignore[call-arg]
        return JaxBackend(JaxEnv(env, params, max_steps, use_masks=self.action_mask, is_minatar=self.is_minatar), count)

    def _copies(self, make: Callable[..., gymnasium.Env], count: int) -> Backend:
        return GymnasiumBackend(functools.partial(self._wrapped, make), count, use_masks=self.action_mask)

    def _wrapped(self, make: Callable[..., gymnasium.Env]) -> gymnasium.Env:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*is out of date")  # MinAtar's v0 is not old: it has all actions.
            env = make(**self.kwargs)
        if not isinstance(env, gymnasium.Env):
            raise InputError(f"{self.name} must return a gymnasium.Env or a JAX environment, not {type(env).__name__}.")
        if self.is_minatar:
            env = ForgetActionWhenSeeded(env)
        for wrapper in self.wrappers:
            env = wrapper(env)
        if text_parts(env.observation_space) and has_only_numbers_and_text(env.observation_space):
            env = WithoutText(env)
            if self.is_minigrid and not self.wrappers:
                parts: Any = env.observation_space
                # Its image claims to be pixels up to 255, but holds the codes of objects, which end at 10.
                parts["image"] = gymnasium.spaces.Box(0, 10, parts["image"].shape, np.uint8)
        return env if self.observation_bounds is None else with_bounds(env, self.observation_bounds)


def _is_raw_atari(spec: EnvSpec) -> bool:
    """Ids such as PongNoFrameskip-v4, which would bypass the Atari protocol."""
    return str(spec.entry_point).startswith("ale_py") and spec.namespace != "ALE"


def _game(name: str) -> str:
    return name.rpartition("/")[2].partition("-v")[0].removesuffix("NoFrameskip")


def _check_arguments(creator: Callable | None, kwargs: dict) -> None:
    parameters = inspect.signature(creator).parameters if creator else {}
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for name in kwargs.keys() - parameters.keys() - {"max_episode_steps"}:
            raise unknown("argument in Environment.kwargs", name, parameters)


def _register_minatar() -> None:
    """Adds the `MinAtar/` ids to Gymnasium's registry."""
    if "MinAtar/Breakout-v1" in gymnasium.registry:
        return
    try:
        import minatar.gym
    except ModuleNotFoundError as error:
        raise missing_extra("MinAtar", "minatar") from error
    minatar.gym.register_envs()


class ForgetActionWhenSeeded(gymnasium.Wrapper):
    """MinAtar's sticky action outlives a reset, so a seed alone would not fix an episode."""

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> tuple[Any, dict]:
        if seed is not None:
            self.unwrapped.game.last_action = 0  # type: ignore[attr-defined]
        return self.env.reset(seed=seed, options=options)
