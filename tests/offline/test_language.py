"""Pretraining, its text, and other people's models. The slow suite sets those beside `transformers`."""

import json
import math
from pathlib import Path
from types import SimpleNamespace

import huggingface_hub
import jax
import numpy as np
import pyarrow.parquet
import pytest
import safetensors.numpy
import scipy.special

import munchausen
from munchausen.cli.main import main
from munchausen.errors import InputError
from munchausen.networks.transformer import Dropout
from munchausen.offline import AdamW, MarkovChain, Text
from munchausen.transformers.language.hub import fetch
from munchausen.transformers.language.sources import PretrainedModel
from tests.helpers import result
from tests.offline import tasks


def test_pretraining_learns_and_resumes_exactly(language_model, tmp_path):
    last = language_model.metrics[-1]
    assert last["held_out_perplexity"] == pytest.approx(math.exp(last["held_out_loss"]))
    assert last["held_out_perplexity"] < 10
    for count in (1, 2):
        given = ["--gin_files", str(language_model.directory / "config.gin")] * (count == 1)
        main(
            ["pretrain", "--base_dir", str(tmp_path), *given, "--gin_bindings", f"OfflineRunner.num_iterations={count}"]
        )
    assert result(tmp_path) == result(language_model)
    with pytest.raises(InputError, match="is a language model, not an agent"):
        munchausen.evaluate(language_model)


def test_text_as_people_save_it_gives_the_same_tokens(tmp_path):
    for name, content in {"clean": "ä b\nc\n".encode(), "windows": "ä b\r\nc\r\n".encode("utf-8-sig")}.items():
        (tmp_path / name).write_bytes(content)
        assert bytes(Text((str(tmp_path / name),) * 2, "bytes").corpus.tokens) == "ä b\nc\n".encode() * 2


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "no text file at"),
        ("ä".encode("latin1"), "not UTF-8"),
        ("a".encode("utf-16-le"), "not UTF-8"),
        (b"few", "has 3 tokens"),
    ],
)
def test_bad_text_is_refused(content, cause, workdir):
    if content:
        Path("text.txt").write_bytes(content)
    with pytest.raises(InputError, match=cause):
        munchausen.pretrain("small", "text.txt")
    assert not Path("runs").exists()


def test_wikitext_is_fetched_by_name(tmp_path, monkeypatch):
    pyarrow.parquet.write_table(pyarrow.table({"text": [" = A = \n", "", " b\n"]}), path := tmp_path / "part.parquet")
    asked = []
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *names, repo_type: asked.append((*names, repo_type)) or path
    )
    assert bytes(Text(("wikitext-2",), "bytes").corpus.tokens) == b" = A = \n b\n"
    assert asked == [("Salesforce/wikitext", "wikitext-2-raw-v1/train-00000-of-00001.parquet", "dataset")]


def test_the_markov_chain_follows_its_table():
    tokens = MarkovChain(num_states=3, num_tokens=200_000).corpus.tokens
    counts = np.histogram2d(tokens[:-1], tokens[1:], bins=3)[0]
    chances = scipy.special.softmax(np.random.default_rng(0).standard_normal((3, 3)), axis=1)
    np.testing.assert_allclose(counts / counts.sum(1, keepdims=True), chances, atol=0.01)


def test_the_rate_warms_up_and_decays_to_its_floor():
    cosine = AdamW(learning_rate=1, warmup_updates=4, decay="cosine", decay_updates=12, least_scale=0.1)
    assert [float(cosine.rate(updates)) for updates in (0, 3, 8, 12, 99)] == pytest.approx([0.25, 1, 0.5, 0.1, 0.1])
    assert float(AdamW().rate(10**6)) == pytest.approx(1e-4)


def gpt2_folder(folder, **changes):
    rng, width = np.random.default_rng(0), 4
    shapes = {"wte.weight": (9, width), "wpe.weight": (5, width), "ln_f.weight": (width,), "ln_f.bias": (width,)}
    layers = {
        "ln_1": (4,),
        "ln_2": (4,),
        "attn.c_attn": (4, 12),
        "attn.c_proj": (4, 4),
        "mlp.c_fc": (4, 16),
        "mlp.c_proj": (16, 4),
    }
    for name, shape in layers.items():
        shapes |= {f"h.0.{name}.weight": shape, f"h.0.{name}.bias": shape[-1:]}
    tensors = {name: rng.normal(0, 0.5, shape).astype(np.float16) for name, shape in shapes.items()}
    safetensors.numpy.save_file(
        {f"transformer.{name}": each for name, each in tensors.items()}, folder / "model.safetensors"
    )
    config = {"model_type": "gpt2", "n_layer": 1, "n_embd": width, "n_head": 2, "vocab_size": 9, "n_positions": 5}
    (folder / "config.json").write_text(json.dumps(config | changes))
    return {name: np.float64(each) for name, each in tensors.items()}


def test_a_gpt2_folder_computes_as_float64_loops_do(tmp_path):
    tensors, tokens = gpt2_folder(tmp_path), np.array([3, 0, 8, 3])

    def norm(name, x):
        x = x - x.mean(-1, keepdims=True)
        return x / np.sqrt(x.var(-1, keepdims=True) + 1e-5) * tensors[f"{name}.weight"] + tensors[f"{name}.bias"]

    def dense(name, x):
        return x @ tensors[f"h.0.{name}.weight"] + tensors[f"h.0.{name}.bias"]

    x = tensors["wte.weight"][tokens] + tensors["wpe.weight"][:4]
    query, key, value = dense("attn.c_attn", norm("h.0.ln_1", x)).reshape(4, 3, 2, 2).transpose(1, 2, 0, 3)
    mixed = [
        [scipy.special.softmax(key[h, : t + 1] @ query[h, t] / 2**0.5) @ value[h, : t + 1] for h in range(2)]
        for t in range(4)
    ]
    x = x + dense("attn.c_proj", np.reshape(mixed, (4, 4)))
    wide = dense("mlp.c_fc", norm("h.0.ln_2", x))
    x = x + dense("mlp.c_proj", wide / 2 * (1 + np.tanh((2 / np.pi) ** 0.5 * (wide + 0.044715 * wide**3))))

    source = PretrainedModel(str(tmp_path))
    found = jax.jit(lambda params: source.network.apply({"params": params}, tokens[None], Dropout()))(source.params)
    np.testing.assert_allclose(found[0], norm("ln_f", x), atol=1e-5)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "bert"}, "model_type is 'bert'"),
        ({"n_layer": 2}, "no tensor h.1.ln_1"),
        ({"vocab_size": 7}, "do not fit: words"),
    ],
)
def test_a_model_that_does_not_fit_is_named(changes, cause, cartpole, tmp_path):
    gpt2_folder(tmp_path, **changes)
    with pytest.raises(InputError, match=f"Cannot use the model {tmp_path}.*{cause}"):
        tasks.loop("dt_gpt2", cartpole, {"Pretrained.source": str(tmp_path)})


def test_a_failed_download_names_the_model_and_the_real_cause(cartpole, monkeypatch):
    def refuse(*_, **__):
        answer = OSError("Forbidden")
        answer.response = SimpleNamespace(status_code=403)
        raise huggingface_hub.errors.LocalEntryNotFoundError("Please check your connection") from answer

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", refuse)
    with pytest.raises(InputError, match="openai/imagegpt-small: the hub answered HTTP 403"):
        tasks.loop("dt_igpt", cartpole)


def test_offline_a_cached_pytorch_file_stands_in_for_absent_safetensors(tmp_path, monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path))
    names = ("model.safetensors", "pytorch_model.bin")
    with pytest.raises(InputError, match=r"Cannot download model\.safetensors of the model lab/tiny: .*offline"):
        fetch("lab/tiny", *names)

    commit = "0" * 40
    cached = tmp_path / "models--lab--tiny/snapshots" / commit / "pytorch_model.bin"
    cached.parent.mkdir(parents=True)
    cached.touch()
    (tmp_path / "models--lab--tiny/refs").mkdir()
    (tmp_path / "models--lab--tiny/refs/main").write_text(commit)
    assert fetch("lab/tiny", *names) == cached
