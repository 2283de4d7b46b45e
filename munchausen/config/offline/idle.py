"""The settings that an offline agent reads, but that its other settings or its data leave without any effect."""

import dataclasses
from typing import Any

import jax
import numpy as np

from munchausen import offline
from munchausen.networks import ConvNet
from munchausen.spec import Spec


def idle_settings(agent: Any, spec: Spec) -> dict[str, str]:
    """Why each has no effect, by its binding's name. An ablation of one would compare a run with itself."""
    idle, fields = {}, jax.tree.leaves(spec.seen(spec.observation))
    if not spec.continuous:
        idle["Dataset.clip_actions"] = "the actions are discrete"
    if all(field.is_image or np.dtype(field.dtype).kind != "f" for field in fields):
        idle["Dataset.standardise"] = "the observations hold no vector of floats"
    if isinstance(getattr(agent, "encoder", None), ConvNet) and not any(field.is_image for field in fields):
        idle |= {f"ConvNet.{each.name}": "the observations hold no image" for each in dataclasses.fields(ConvNet)}

    if isinstance(agent, offline.Td3Bc) and not agent.target_noise:
        idle["Td3Bc.target_noise_clip"] = "Td3Bc.target_noise is 0"
    if isinstance(agent, offline.Brac) and not agent.alpha:
        idle["Brac.penalty"] = "Brac.alpha is 0"
    if isinstance(agent, offline.Cql) and not agent.alpha:
        idle["Cql.num_samples"] = "Cql.alpha is 0"
    if isinstance(agent, offline.DecisionTransformer) and isinstance(agent.transformer, offline.Pretrained):
        idle |= _idle_in_start(agent.transformer)
    return idle


def _idle_in_start(start: offline.Pretrained) -> dict[str, str]:
    idle = {}
    if not start.uses_similarity:
        idle["num_centres"] = "there is no similarity loss"
    if not start.model.tokenizer:
        cause = f"{start.source} has not learnt from text, so there is no language loss"
        idle |= dict.fromkeys(["text", "language_weight", "text_batch_size"], cause)
    elif not start.text:
        cause = "there is no language loss until Pretrained.text names files or 'wikitext-103'"
        idle |= dict.fromkeys(["language_weight", "text_batch_size"], cause)
    elif not start.language_weight:
        idle |= dict.fromkeys(["text", "text_batch_size"], "Pretrained.language_weight is 0")
    if "num_centres" in idle and "text_batch_size" in idle:
        idle["decay_updates"] = "there is neither a similarity loss nor a language loss"
    return {f"Pretrained.{name}": cause for name, cause in idle.items()}
