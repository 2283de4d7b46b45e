"""The transformers' optimiser."""

import dataclasses
from typing import Annotated, Literal

import jax
import jax.numpy as jnp
import optax
from jax import Array

from munchausen.errors import InputError
from munchausen.settings import Checked, Count, NonNegative, Positive, PositiveCount, Range, Share
from munchausen.spec import Tree


@dataclasses.dataclass(frozen=True, kw_only=True)
class AdamW(Checked):
    """With a clip, a linear warm-up and any decay of the rate. The defaults are the Decision Transformer's."""

    learning_rate: Positive = 1e-4
    beta1: Annotated[float, Range(0, 0.9999)] = 0.9
    beta2: Annotated[float, Range(0, 0.999999)] = 0.999
    eps: Positive = 1e-8
    weight_decay: NonNegative = 1e-4
    decay_only_kernels: bool = False
    clip_norm: Positive = 0.25
    warmup_updates: Count = 10_000
    decay: Literal["none", "linear", "cosine"] = "none"
    decay_updates: PositiveCount = 100_000  # When it would reach 0, counted from the start of the run.
    least_scale: Share = 0.0

    def check_length(self, updates: int) -> None:
        if self.decay != "none" and not self.least_scale and updates > self.decay_updates:
            raise InputError(
                f"The run has {updates:,} updates, and its rate would be 0 after {self.decay_updates:,}. "
                "Raise AdamW.decay_updates too; a run that has started needs --force for that."
            )

    def rate(self, updates: Array) -> Array:
        warming = jnp.minimum((updates + 1) / max(self.warmup_updates, 1), 1)
        gone = jnp.clip((updates - self.warmup_updates) / max(self.decay_updates - self.warmup_updates, 1), 0, 1)
        scale = {"none": jnp.ones(()), "linear": 1 - gone, "cosine": (1 + jnp.cos(jnp.pi * gone)) / 2}[self.decay]
        return self.learning_rate * warming * jnp.maximum(scale, self.least_scale)

    def init(self, parts: dict[str, Tree]) -> dict[str, Tree]:
        return {name: self._adamw().init(part) for name, part in parts.items()}

    def step(self, parts: dict[str, Tree], grads: dict[str, Tree], moments: dict[str, Tree]) -> tuple[Tree, Tree]:
        """The new parts and moments. The parts share one clip, and any that is left out costs nothing."""
        scale, stepped, moments = self.clip_norm / jnp.maximum(optax.tree.norm(grads), self.clip_norm), {}, {**moments}
        for name, part in parts.items():
            steps, moments[name] = self._adamw().update(optax.tree.scale(scale, grads[name]), moments[name], part)
            stepped[name] = optax.apply_updates(part, steps)
        return stepped, moments

    def _adamw(self) -> optax.GradientTransformation:
        def decayed(part: Tree) -> Tree:
            return jax.tree.map_with_path(lambda path, _: not self.decay_only_kernels or "kernel" in str(path), part)

        return optax.adamw(self.rate, self.beta1, self.beta2, self.eps, weight_decay=self.weight_decay, mask=decayed)
