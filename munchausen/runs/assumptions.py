"""The lines with which a run says what it has found and assumed: the device, the spaces and their scaling."""

import collections

import jax

from munchausen.losses import Categorical, Head
from munchausen.machine import cpu_threads, installed_accelerator
from munchausen.spec import Field, Spec

_EXTRAS = {"GPU": "cuda", "TPU": "tpu"}


def device_line() -> str:
    """What the run computes on, and any accelerator that it leaves idle."""
    device = jax.local_devices()[0]
    if device.platform != "cpu":
        count = jax.local_device_count()
        return f"Device: {device.device_kind}" + (f", the first of {count}." if count > 1 else ".")
    line = f"Device: CPU, with {cpu_threads()} thread(s)."
    if kind := installed_accelerator():
        if jax.config.values["jax_platforms"] == "cpu":
            return f"{line} This machine's {kind} is unused, as JAX_PLATFORMS asks."
        install = f'pip install --upgrade "munchausen[{_EXTRAS[kind]}]"'
        return f"{line} This machine's {kind} is NOT in use, as JAX has no working plugin for it. Try: {install}"
    return line


def spaces_line(spec: Spec, *, is_inherited: bool) -> str:
    """`is_inherited` says that the scaling is that of the run's initial weights."""
    fields = jax.tree.leaves(spec.seen(spec.observation))
    scalings = collections.Counter(map(_scaling, fields))
    scaled = "; ".join(text if len(fields) == 1 else f"{count} × {text}" for text, count in scalings.items())
    return f"Spaces: {spec.summary()}. Inputs{', as for the initial weights' if is_inherited else ''}: {scaled}."


def episodes_line(time_limit: int | None, *, clip_rewards: bool) -> str:
    length = f"at most {time_limit:,} steps" if time_limit else "no time limit (Runner.max_steps_per_episode sets one)"
    return f"Episodes: {length}. Rewards for learning: {'clipped to [−1, 1]' if clip_rewards else 'not scaled'}."


def support_lines(bound: Head, in_use: Head) -> list[str]:
    """The support of a categorical head, given the head as it was `bound` and as it is now."""
    if not (isinstance(bound, Categorical) and isinstance(in_use, Categorical)):
        return []
    if not in_use.has_support:
        return ["Support: to be fitted to the rewards of the warm-up. Categorical.vmin and vmax would set it."]
    origin = "as bound" if bound.has_support else "fitted to the rewards"
    return [f"Support: {in_use.num_atoms} atoms from {in_use.vmin:.4g} to {in_use.vmax:.4g}, {origin}."]


def _scaling(field: Field) -> str:
    """What `networks.encoding` does with an array, in words."""
    if field.categorical:
        return "one-hot"
    if field.mean is not None:
        return "standardised by a data set's statistics"
    if field.dtype == "bool":
        return "flags"
    low, high = field.bounds
    bounded = field.is_bounded & (high > low)
    if not bounded.any():
        return "not scaled, as there are no bounds"
    scaled = f"scaled from their bounds to {'[0, 1]' if field.is_image else '[−1, 1]'}"
    return scaled if bounded.all() else f"{bounded.sum()} of {bounded.size} numbers {scaled}, and the rest not scaled"
