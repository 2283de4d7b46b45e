"""Translates the configurations and tensors of GPT-2, ImageGPT and CLIP's text tower, as `transformers` saves them."""

from typing import Any

import numpy as np

from munchausen.errors import InputError
from munchausen.networks.transformer import ACTIVATIONS, Transformer
from munchausen.spec import Tree
from munchausen.transformers.language.network import LanguageNetwork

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

# Each part of a block, in GPT-2 and in CLIP.
_PARTS = {
    "attention_norm": ("ln_1", "layer_norm1"),
    "query": ("attn.c_attn", "self_attn.q_proj"),
    "key": ("attn.c_attn", "self_attn.k_proj"),
    "value": ("attn.c_attn", "self_attn.v_proj"),
    "projection": ("attn.c_proj", "self_attn.out_proj"),
    "mlp_norm": ("ln_2", "layer_norm2"),
    "widen": ("mlp.c_fc", "mlp.fc1"),
    "narrow": ("mlp.c_proj", "mlp.fc2"),
}


def network_of(config: dict[str, Any]) -> LanguageNetwork:
    kind = config.get("model_type")
    if kind not in _KINDS:
        raise InputError(f"Its model_type is {kind!r}. Those that can be a start are gpt2, imagegpt and clip.")
    config = config | (config.get("text_config") or {}) | (config.get("text_config_dict") or {})
    if not config.get("scale_attn_weights", True) or config.get("scale_attn_by_inverse_layer_idx"):
        raise InputError("It scales its attention otherwise than GPT-2 does.")
    layers, width, heads, mlp_width, activation, epsilon, words, positions = (
        config.get(key, value) for key, value in _KINDS[kind].items()
    )
    activation = activation.replace("pytorch_tanh", "new")
    if activation not in ACTIVATIONS:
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

    def layer(part: str, name: str) -> Tree:
        weight = tensor(f"{name}.weight")
        is_norm = part.endswith("norm")
        if is_norm and network.transformer.norm == "rms":
            return {"scale": weight}
        found = {"scale" if is_norm else "kernel": weight.T if is_clip else weight, "bias": tensor(f"{name}.bias")}
        if name.endswith("c_attn"):  # GPT-2 has all three side by side.
            third = ("query", "key", "value").index(part)
            return {leaf: np.array_split(array, 3, axis=-1)[third] for leaf, array in found.items()}
        return found

    is_clip = "final_layer_norm.weight" in tensors
    blocks = {
        f"{index}_{part}": layer(part, f"{'encoder.layers' if is_clip else 'h'}.{index}.{names[is_clip]}")
        for index in range(network.transformer.num_layers)
        for part, names in _PARTS.items()
    }
    words, positions = ("embeddings.token_embedding", "embeddings.position_embedding") if is_clip else ("wte", "wpe")
    return {
        "words": tensor(f"{words}.weight"),
        "positions": tensor(f"{positions}.weight"),
        "transformer": blocks | {"norm": layer("norm", "final_layer_norm" if is_clip else "ln_f")},
    }
