import pytest

import munchausen
from tests.offline import tasks


@pytest.fixture(autouse=True)
def own_minari_root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))


@pytest.fixture(scope="session")
def reach(tmp_path_factory):
    return munchausen.collect(tasks.head_home, tasks.REACH, steps=200, out=tmp_path_factory.mktemp("reach"), noise=0.5)


@pytest.fixture(scope="session")
def cartpole(tmp_path_factory):
    return munchausen.collect("random", "CartPole-v1", steps=200, out=tmp_path_factory.mktemp("cartpole"))


@pytest.fixture(scope="session")
def text(tmp_path_factory):
    (path := tmp_path_factory.mktemp("text") / "text.txt").write_text("Die Würfel sind gefallen.\n" * 40, "utf-8")
    return path


@pytest.fixture(scope="session")
def language_model(text, tmp_path_factory):
    small = {"LanguageModel.context": 6, "OfflineRunner.num_iterations": 2, "OfflineRunner.training_steps": 20}
    small |= {"AdamW.warmup_updates": 1, "AdamW.learning_rate": 0.02}
    directory = tmp_path_factory.mktemp("language")
    return munchausen.pretrain("small", text, base_dir=directory, gin_bindings=[small, tasks.TRANSFORMER])
