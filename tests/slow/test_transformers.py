"""Pretrained starts beside `transformers`. GPT-2 and DistilGPT2 are downloaded."""

import jax
import numpy as np
import pytest

from munchausen.networks.transformer import Dropout
from munchausen.offline import Text
from munchausen.transformers.language.sources import PretrainedModel
from tests.offline import tasks

pytestmark = pytest.mark.slow

SENTENCE = "The baron pulled himself and his horse out of the swamp by his own hair — naïvely.\n"


def ours(name, tokens):
    source = PretrainedModel(str(name))
    return jax.jit(lambda params: source.network.apply({"params": params}, tokens, Dropout()))(source.params)


@pytest.mark.parametrize("name", ["openai-community/gpt2", "distilbert/distilgpt2"])
def test_real_weights(name, tmp_path):
    import torch
    import transformers

    (tmp_path / "text").write_text(SENTENCE, "utf-8")
    tokens = Text((str(tmp_path / "text"),), name).corpus.tokens[None].astype(np.int64)
    assert tokens[0].tolist() == transformers.AutoTokenizer.from_pretrained(name).encode(SENTENCE)
    model, source = transformers.GPT2LMHeadModel.from_pretrained(name).double().eval(), PretrainedModel(name)
    with torch.no_grad():
        theirs = model(torch.tensor(tokens), labels=torch.tensor(tokens), output_hidden_states=True)
    expected, found = theirs.hidden_states[-1].numpy(), ours(name, tokens)
    print(f"{name}: the largest error is {abs(found - expected).max():.1e}, in values up to {abs(expected).max():.0f}")
    np.testing.assert_allclose(found, expected, 1e-4, 1e-4)
    assert source.network.loss(source.params, tokens, Dropout()) == pytest.approx(theirs.loss.item(), abs=1e-4)


@pytest.mark.parametrize("file", ["safetensors", "bin", "bfloat16"])
@pytest.mark.parametrize("kind", ["imagegpt", "clip", "clip_text"])
def test_small_random_models(kind, file, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    tower = {"hidden_size": 16, "intermediate_size": 24, "num_hidden_layers": 2, "num_attention_heads": 4}
    if kind == "imagegpt":
        model = transformers.ImageGPTForCausalImageModeling(transformers.ImageGPTConfig(n_embd=16, n_layer=2, n_head=4))
    elif kind == "clip":
        model = transformers.CLIPModel(transformers.CLIPConfig(text_config=tower, vision_config=tower))
    else:
        model = transformers.CLIPTextModel(transformers.CLIPTextConfig(**tower))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.3)
    model.to(torch.bfloat16 if file == "bfloat16" else torch.float32).save_pretrained(tmp_path)
    if file == "bin":
        (tmp_path / "model.safetensors").unlink()
        torch.save(model.state_dict(), tmp_path / "pytorch_model.bin")

    tokens = np.random.default_rng(0).integers(500, size=(2, 11))
    body = {"imagegpt": "transformer", "clip": "text_model"}.get(kind)
    with torch.no_grad():
        expected = (getattr(model, body) if body else model).float().eval()(torch.tensor(tokens)).last_hidden_state
    np.testing.assert_allclose(ours(tmp_path, tokens), expected, atol=1e-4)
    if file == "bin":
        agent, source = "dt_igpt" if kind == "imagegpt" else "dt_clip", {"Pretrained.source": str(tmp_path)}
        assert (
            tasks.train(agent, tasks.episodes([100, 90]), tmp_path / "run", source).metrics[-1]["similarity_loss"] < 0
        )
