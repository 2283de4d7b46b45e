"""Translates the configurations and tensors of GPT-2, ImageGPT and CLIP's text tower, as `transformers` saves them."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from munchausen.errors import InputError
from munchausen.networks.transformer import ACTIVATIONS, Transformer
from munchausen.offline.language.network import LanguageNetwork
from munchausen.spec import Tree

# A file leaves out what has its class's default.
_GPT2: dict[str, Any] = {"n_layer": 12, "n_embd": 768, "n_head": 12, "n_inner": None, "activation_function": "gelu_new"}
_GPT2 |= {"layer_norm_epsilon": 1e-5, "vocab_size": 50_257, "n_positions": 1_024}
_IMAGEGPT = _GPT2 | {"n_layer": 24, "n_embd": 512, "n_head": 8, "activation_function": "quick_gelu", "vocab_size": 513}
_CLIP: dict[str, Any] = {
    "num_hidden_layers": 12,
    "hidden_size": 512,
    "num_attention_heads": 8,
    "intermediate_size": 2_048,
}
_CLIP |= {"hidden_act": "quick_gelu", "layer_norm_eps": 1e-5, "vocab_size": 49_408, "max_position_embeddings": 77}
_KINDS: dict[str, dict[str, Any]] = {"gpt2": _GPT2, "imagegpt": _IMAGEGPT, "clip": _CLIP, "clip_text_model": _CLIP}

_PARTS = ("attention_norm", "qkv", "projection", "mlp_norm", "widen", "narrow")
_GPT_PARTS = ("ln_1", "attn.c_attn", "attn.c_proj", "ln_2", "mlp.c_fc", "mlp.c_proj")
_CLIP_PARTS = ("layer_norm1", "self_attn.{}_proj", "self_attn.out_proj", "layer_norm2", "mlp.fc1", "mlp.fc2")


def network_of(config: dict[str, Any]) -> LanguageNetwork:
    if (kind := config.get("model_type")) not in _KINDS:
        raise InputError(f"Its model_type is {kind!r}. Those that can be a start are gpt2, imagegpt and clip.")
    config = config | (config.get("text_config") or {}) | (config.get("text_config_dict") or {})
    if not config.get("scale_attn_weights", True) or config.get("scale_attn_by_inverse_layer_idx"):
        raise InputError("It scales its attention otherwise than GPT-2 does.")
    layers, width, heads, mlp_width, activation, epsilon, words, positions = (
        config.get(key, value) for key, value in _KINDS[kind].items()
    )
    if (activation := activation.replace("pytorch_tanh", "new")) not in ACTIVATIONS:
        raise InputError(f"Its activation is {activation!r}, which is none of {', '.join(ACTIVATIONS)}.")
    transformer = Transformer(
        layers, width, heads, mlp_width, activation, "rms" if kind == "imagegpt" else "layer", epsilon
    )
    return LanguageNetwork(transformer, words, positions)


def params_of(network: LanguageNetwork, tensors: dict[str, np.ndarray]) -> Tree:
    tensors = {name.removeprefix("transformer.").removeprefix("text_model."): array for name, array in tensors.items()}

    def tensor(name: str) -> np.ndarray:
        if name not in tensors:
            raise InputError(f"It has no tensor {name}.")
        return tensors[name].astype(np.float32, copy=False)

    is_clip = "final_layer_norm.weight" in tensors
    layer, parts = ("encoder.layers", _CLIP_PARTS) if is_clip else ("h", _GPT_PARTS)
    names = {"norm": "final_layer_norm" if is_clip else "ln_f"}
    for index in range(network.transformer.num_layers):
        names |= {f"{index}_{ours}": f"{layer}.{index}.{theirs}" for ours, theirs in zip(_PARTS, parts, strict=True)}
    read = functools.partial(_layer, tensor, is_transposed=is_clip, has_norm_bias=network.transformer.norm == "layer")
    words, positions = ("embeddings.token_embedding", "embeddings.position_embedding") if is_clip else ("wte", "wpe")
    tables = {"words": tensor(f"{words}.weight"), "positions": tensor(f"{positions}.weight")}
    return tables | {"transformer": {ours: read(ours, theirs) for ours, theirs in names.items()}}


def _layer(
    tensor: Callable[[str], np.ndarray], ours: str, theirs: str, *, is_transposed: bool, has_norm_bias: bool
) -> Tree:
    def joined(leaf: str) -> np.ndarray:
        if "{}" in theirs:  # CLIP keeps its queries, keys and values apart.
            return np.concatenate([tensor(f"{theirs.format(each)}.{leaf}") for each in "qkv"])
        return tensor(f"{theirs}.{leaf}")

    if ours.endswith("norm"):
        return {"scale": joined("weight")} | ({"bias": joined("bias")} if has_norm_bias else {})
    return {"kernel": joined("weight").T if is_transposed else joined("weight"), "bias": joined("bias")}
