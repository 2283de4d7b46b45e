"""Each shipped study plans what its paper ran."""

from pathlib import Path

import numpy as np
import pytest

import munchausen
from munchausen.cli.main import main
from munchausen.config import catalog
from munchausen.config.study import read_study
from munchausen.errors import InputError
from munchausen.sweeps.summaries import summarise
from tests import helpers
from tests.offline import tasks

pytestmark = pytest.mark.usefixtures("no_rehearsal")

ONLINE = [name for name in catalog.files("sweep") if not name.startswith(("offline", "starts"))]


@pytest.mark.parametrize("name", ONLINE)
def test_its_agents_are_all_different(name, tmp_path):
    path, study = read_study(name)
    env = "MinAtar/Breakout-v1" if name.endswith(("small", "minatar")) else "ALE/Pong-v5"
    shared = {"env": env, "gin_files": [path], "gin_bindings": []}
    summaries = [summarise(shared | {"agent": agent}, None) for agent in study.agents]
    assert len({summary.digest for summary in summaries}) == len(study.agents) > 1
    (steps,) = {summary.runner.num_iterations * summary.runner.training_steps for summary in summaries}
    assert steps <= 100_000 if name.endswith("small") else steps == {"minatar": 2_000_000}.get(name, 50_000_000)


@pytest.mark.parametrize("name", sorted(catalog.files("sweep").keys() - {*ONLINE}))
def test_an_offline_study_plans_on_any_data(name, workdir):
    _, study = read_study(name)
    assert all(agent in catalog.files("offline") or Path(agent).is_file() for agent in study.agents)
    np.savez("own.npz", **tasks.flat(tasks.episodes([4, 4])))
    agents = [stem for agent in study.agents if (stem := Path(agent).stem) not in ("dt_gpt2", "dt_clip", "dt_igpt")]
    start = {"Pretrained.source": helpers.ROOT / "tests/formats/2/offline/language.safetensors"}
    if name.startswith("starts_losses"):  # It needs a model of text, and its own text is a download.
        text = str(helpers.ROOT / "LICENSE")
        brief = {"OfflineRunner.num_iterations": 1, "OfflineRunner.training_steps": 1, "Transformer.width": 8}
        model = munchausen.pretrain("small", text, base_dir="model", gin_bindings=brief)
        start = {"Pretrained.source": str(model.directory), "Pretrained.text": text}
    planned = munchausen.sweep(
        agents, study=name, datasets="own.npz", base_dir="runs", gin_bindings=start, dry_run=True
    )
    assert {state.partition("/")[0].partition(",")[0] for state in planned.states} == {*agents}


def test_a_shipped_study_can_be_narrowed_and_takes_no_file_of_the_working_directory(workdir):
    Path("rainbow.gin").write_text("not gin")
    options = {"envs": "CartPole-v1", "seeds": 1, "base_dir": "runs", "dry_run": True}
    planned = munchausen.sweep("no_priority", study="rainbow_removed_small", **options)
    assert [*planned.states] == ["no_priority/CartPole-v1/seed_0"]
    assert len(munchausen.sweep(study="c51_atoms", gin_bindings="Categorical.num_atoms = 3", **options).states) == 2


def test_a_users_study_finds_its_agents_beside_it_and_arguments_beat_it(workdir, capsys):
    Path("idea").mkdir()
    Path("idea/far.gin").write_text("include 'dqn.gin'\nAgent.gamma = 0.999\n")
    Path("idea/study.gin").write_text(
        "include 'studies/c51_atoms_small.gin'\nStudy.agents = ['far.gin', 'c51']\nStudy.envs = ['CartPole-v1']\n"
    )
    main(["sweep", "idea/study.gin", "--seeds", "1", "--base_dir", "runs", "--dry_run"])
    printed = capsys.readouterr().out
    assert "6 run(s), 6 to run: 600,000 steps" in printed
    assert "runs/far/CartPole-v1/seed_0" in printed
    with pytest.raises(InputError, match="Did you mean 'rainbow_alone'"):
        munchausen.sweep(study="rainbow_along", base_dir="runs")


def test_a_report_plays_for_action_gaps_and_return_distributions(workdir):
    run = helpers.train("c51", "CartPole-v1", "runs/c51", {"Mlp.hidden_sizes": (4,), "Categorical.num_atoms": 5})
    played, policy = munchausen.analysis.playing.trajectory(run, pictures=True), munchausen.load(run)
    first = played.moments[0]
    assert played.gaps[0] == pytest.approx(np.ptp(first.probabilities @ first.atoms), abs=1e-4)
    assert (len(played.gaps), first.atoms.tolist()) == (1_000, policy.actor.head.atoms.tolist())
    main(["report", "runs", "--play"])
    assert all(f'id="{name}"' in Path("report.html").read_text() for name in ("action_gaps", "distributions_1"))
