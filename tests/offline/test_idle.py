"""An ablation that would compare a run with itself is refused."""

import pytest

import munchausen
from munchausen.errors import InputError
from tests.offline import tasks


@pytest.mark.parametrize(
    ("agent", "bindings", "name"),
    [
        ("dt_chibit", {"Pretrained.language_weight": 0.2}, "Pretrained.language_weight"),
        ("dt_chibit", {"Pretrained.text_batch_size": 4}, "Pretrained.text_batch_size"),
        ("dt_chibit", {"Pretrained.language_weight": 0, "Pretrained.text": "wikitext-2"}, "Pretrained.text"),
        ("dt_chibit", {"Pretrained.similarity_weight": 0, "Pretrained.num_centres": 4}, "Pretrained.num_centres"),
        ("dt_chibit", {"Pretrained.random_weights": True, "Pretrained.decay_updates": 4}, "Pretrained.decay_updates"),
        ("td3_bc", {"Td3Bc.target_noise": 0, "Td3Bc.target_noise_clip": 1}, "Td3Bc.target_noise_clip"),
        ("brac", {"Brac.alpha": 0, "Brac.penalty": "policy"}, "Brac.penalty"),
        ("bc", {"ConvNet.padding": "VALID"}, "ConvNet.padding"),
    ],
)
def test_a_setting_that_others_leave_idle_is_refused(agent, bindings, name, reach, language_model, tmp_path):
    start = {"Pretrained.source": str(language_model.directory)} if agent == "dt_chibit" else {}
    with pytest.raises(InputError, match=f"{name} has no effect"):
        tasks.train(agent, reach, tmp_path / "run", start, bindings)


@pytest.mark.costly
def test_a_sweep_over_the_language_weight_needs_text(reach, language_model, text, tmp_path):
    def plan(**more):
        bindings = {"Pretrained.source": str(language_model.directory)} | more
        grid = {"Pretrained.language_weight": [0, 0.2]}
        return munchausen.sweep(
            "dt_chibit", datasets=reach, grid=grid, gin_bindings=bindings, base_dir=tmp_path / "sweep", dry_run=True
        )

    with pytest.raises(InputError, match=r"uses Pretrained\.language_weight.*until Pretrained\.text"):
        plan()
    assert len(plan(**{"Pretrained.text": str(text)}).states) == 2
