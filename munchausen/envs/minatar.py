"""MinAtar's games, made reproducible from a seed."""

from typing import Any

import gymnasium

from munchausen.errors import missing_extra


def register_minatar() -> None:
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
