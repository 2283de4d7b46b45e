"""Fits a categorical head's support to the rewards, and keeps it from clipping returns."""

import dataclasses
from typing import Any, Protocol, runtime_checkable

import numpy as np

from munchausen.errors import RunError
from munchausen.replay.steps import AnyReplay, read_rewards

# Among a learner's variables: the returns that the first and the last atom stand for, and whether those are final.
SUPPORT = "support"
IS_FITTED = "is_fitted"

_MOST_ROWS = 2_000
_LONGEST_HORIZON = 1_000
_MARGIN_WITHOUT_REWARDS = 10  # The published support for rewards of about 1.
_WINDOW_UPDATES = 500
_TOLERATED_SHARE = 0.005
_STRIKES = 4
_GROWTH = 0.025  # Of the support's width, at each end, in an update whose targets all fall outside it.


@runtime_checkable
class SupportHead(Protocol):
    """A dataclass with these fields, such as `Categorical`, has any end that it leaves None fitted for it.

    Unless `allow_clipping`, the run stops if its metric "outside_support" stays high.
    """

    vmin: float | None
    vmax: float | None
    allow_clipping: bool


def support_variables(head: Any, support: Any = None) -> dict[str, Any]:
    """A new learner's variables for this head. Until it is fitted, any support ranks actions just as well."""
    if not isinstance(head, SupportHead):
        return {}
    if support is not None:
        return {SUPPORT: support, IS_FITTED: np.True_}
    low = (1 if head.vmax is None else head.vmax) - 2 if head.vmin is None else head.vmin
    high = low + 2 if head.vmax is None else head.vmax
    return {SUPPORT: np.array([low, high], np.float32), IS_FITTED: np.bool_(None not in (head.vmin, head.vmax))}


def with_support(head: Any, support: Any) -> Any:
    """The head with its unset ends taken from `support`, which may be traced. With None it is the head as it is."""
    if support is None:
        return head
    ends = zip(("vmin", "vmax"), support, strict=True)
    return dataclasses.replace(head, **{name: end for name, end in ends if getattr(head, name) is None})


def fit_support(head: SupportHead, replay: AnyReplay, gamma: float, episode_limit: int, unit: float) -> np.ndarray:
    """A support for the rewards in the replay, around any end that the head sets.

    Each end is what the largest rewards could add up to, unless that is far beyond both the returns seen and what
    common rewards add up to. Rare spikes would waste most of the atoms. If it proves too narrow, it is `grown`.
    `unit` is the size of a typical reward, or 1 if that is not known.
    """
    rows = np.asarray(replay.valid_rows())
    single_steps = read_rewards(replay, rows, 1)
    rewards = single_steps.reward[:, 0]
    terminal = single_steps.terminated[:, 0]
    # Values bootstrap through a time limit, so the limit bounds them only when nothing else does.
    horizon = 1 / (1 - gamma) if gamma < 1 else episode_limit
    some_rows = rows[:: -(-len(rows) // _MOST_ROWS)]
    length = min(int(3 * horizon), len(replay.columns.age) // replay.streams, _LONGEST_HORIZON)
    returns = read_rewards(replay, some_rows, length).n_step_return(gamma).reward

    def reach(rewards: np.ndarray) -> float:
        running = rewards[~terminal]
        last = rewards[terminal].max(initial=0)
        possible = max(running.max(initial=0) * horizon, last)
        common = np.quantile(running, 0.9) * horizon if len(running) else 0
        return float(min(possible, max(common, last, 2 * abs(returns).max())))

    low, high = -reach(-rewards), reach(rewards)
    margin = max(0.1 * (high - low), unit) if rewards.any() else _MARGIN_WITHOUT_REWARDS * unit
    return np.array([min(low, head.vmax or 0.0) - margin, max(high, head.vmin or 0.0) + margin], np.float32)


def grown(head: SupportHead, support: Any, share_outside: Any) -> Any:
    """The support after an update. If both its ends were fitted, it widens for as long as targets fall outside it.

    All predictions move with it, but by so little at a time that learning takes that back.
    """
    is_free = head.vmin is None and head.vmax is None and not head.allow_clipping
    step = _GROWTH * share_outside * (support[1] - support[0])
    return support + step * np.float32([-1, 1]) if is_free else support


def count_clipping(counts: dict[str, Any], shares: np.ndarray, head: SupportHead, support: Any) -> dict[str, Any]:
    """Adds each update's share of targets outside the support to `counts`, and stops a run where they stay high."""
    updates = counts.get("updates", 0) + len(shares)
    outside = counts.get("outside", 0.0) + float(shares.sum())
    strikes = counts.get("strikes", 0)
    if updates < _WINDOW_UPDATES:
        return {"updates": updates, "outside": outside, "strikes": strikes}
    share = outside / updates
    strikes = strikes + 1 if share > _TOLERATED_SHARE else 0
    if strikes >= _STRIKES:
        fitted = with_support(head, support.tolist())
        name = type(head).__name__
        raise RunError(
            f"{share:.1%} of the targets keep falling outside the support [{fitted.vmin:g}, {fitted.vmax:g}]. "
            f"Bind {name}.vmin and {name}.vmax to cover the discounted returns, or {name}.allow_clipping = True."
        )
    return {"strikes": strikes}
