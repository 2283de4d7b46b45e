"""The manual's examples run, its references are whole, and it builds into a site."""

import importlib
import importlib.util
import re
import shlex
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pandas as pd
import pytest

from munchausen.cli.main import main
from munchausen.cli.parsers import parse
from munchausen.config import reference
from munchausen.config.names import SHIPPED
from tests.helpers import ROOT, finish, train

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted((ROOT / "docs").glob("*.md"))]
IS_A_FILE = re.compile(r"# (\w+\.py)\n")  # A block that the reader is to save, for the shell examples to use.


def blocks(language, pages=PAGES):
    return [block for page in pages for block in re.findall(f"```{language}\n(.*?)```", page.read_text(), re.DOTALL)]


def commands(pages=PAGES):
    """The words of each command in the shell examples."""
    lines = "".join(blocks("sh", pages)).replace("\\\n", "").replace("&&", "\n").splitlines()
    return [words for line in lines if (words := shlex.split(line, comments=True))]


@pytest.mark.parametrize(
    "code", [code for code in blocks("python") if not IS_A_FILE.match(code)], ids=lambda code: code.split("\n")[0]
)
@pytest.mark.costly
def test_python_examples(code, workdir):
    exec(code, scope := {"__name__": "__main__"})
    assert "loss" in scope or [*workdir.glob("runs/*/metrics.jsonl")]


@pytest.mark.parametrize("text", blocks("gin"), ids=lambda text: text.split("\n")[0])
def test_gin_examples(text, workdir):
    Path("example.gin").write_text(text)
    env = None if "Environment.id" in text else "CartPole-v1"
    assert train("dqn", env, "run", gin_files="example.gin").metrics[-1]["updates"] == 90


def test_shell_examples_name_only_options_extras_and_modules_that_exist():
    extras = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    for program, *words in commands():
        if program == "munchausen":
            assert parse(words)["command"] == words[0]
        elif program == "pip":
            assert {*",".join(re.findall(r"\.\[(.*?)\]", " ".join(words))).split(",")} <= {"", *extras}
        elif words[:1] == ["-m"]:
            assert importlib.util.find_spec(words[1])
        else:
            assert program in ("python", "pytest", "ruff", "mypy", "sphinx-build")


# These commands need a download, a cluster, hours, or files that are not ours to ship. They are only parsed.
CANNOT_RUN = re.compile(r"--slurm|dt_gpt2|medium-v2|offline_mujoco|dopamine/|atari5|data/Hopper|starts_small")
ONLINE = ["Runner.num_iterations = 1", "Runner.training_steps = 320", "Runner.max_steps_per_episode = 10"]
ONLINE += ["Runner.evaluation_steps = 10"]
OFFLINE = ["OfflineRunner.num_iterations = 1", "OfflineRunner.training_steps = 5"]
SHORTER = {"train": ONLINE, "sweep": ONLINE, "offline": OFFLINE, "pretrain": OFFLINE}
# Where a page goes on from the results of another.
FOLLOWS = {"transformers.md": ["offline.md"]}


def shortened(words):
    extra = [part for binding in SHORTER.get(words[0], []) for part in ("--gin_bindings", binding)]
    if words[0] == "sweep":  # A sweep starts a process for each run.
        extra += ["--seeds", "1", "--envs", "MinAtar/Breakout-v1"]
    if words[0] == "collect":
        extra += ["--steps", "2000"]
    return [*words, *extra]


def write_the_readers_files(page):
    for code in blocks("python", [page]):
        if name := IS_A_FILE.match(code):
            Path(name[1]).write_text(code)
    shutil.copytree(ROOT / "examples", "examples")
    Path("my_agent.gin").write_text("include 'dqn.gin'\nAgent.gamma = 0.9\n")
    for name in ("book.txt", "valid.txt", "test.txt"):
        shutil.copy(ROOT / "LICENSE", name)
    log = pd.DataFrame({"age": range(400), "action": ["call", "mail"] * 200, "reward": [0, 1, 1, 1] * 100})
    for name in ("2024.csv", "2025.csv"):
        log.to_csv(name, index=False)


@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if ["munchausen"] in [words[:1] for words in commands([page])]],
    ids=lambda p: p.name,
)
@pytest.mark.slow
def test_a_pages_shell_examples_run_in_order(page, workdir):
    write_the_readers_files(page)
    earlier = [page.with_name(name) for name in FOLLOWS.get(page.name, [])]
    for program, *words in commands([*earlier, page]):
        if program == "munchausen" and not CANNOT_RUN.search(" ".join(words)):
            assert finish([sys.executable, "-m", program, *shortened(words)])
        elif program == "python" and words[0] != "-m":
            assert finish([sys.executable, *words])


def test_every_binding_has_a_meaning_and_a_place_in_the_reference():
    assert not [entry.name for part in SHIPPED for entry in reference.entries(part) if not entry.meaning]
    assert sorted("".join(blocks("{bindings}")).split()) == sorted(SHIPPED)


def test_list_explains_a_parts_bindings(capsys):
    main(["list", "ReplayBuffer"])
    assert "ReplayBuffer.batch_size = 32  # 128 on classic\n    The rows of each update." in capsys.readouterr().out
    main(["list", "parts"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == sorted(SHIPPED, key=str.lower)
    with pytest.raises(SystemExit):
        main(["list", "Runer"])
    assert "Did you mean 'Runner'" in capsys.readouterr().err


@pytest.mark.costly
def test_the_site_builds_without_a_warning_and_shows_every_public_name(tmp_path):
    build = [sys.executable, "-m", "sphinx", "--fail-on-warning", "--quiet", ROOT / "docs", tmp_path]
    result = subprocess.run(build, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert "Whether the online network chooses the next action" in (tmp_path / "bindings.html").read_text("utf-8")

    page = (tmp_path / "api.html").read_text("utf-8")
    for module in re.findall(r"automodule:: (\S+)", (ROOT / "docs/api.md").read_text()):
        names = getattr(importlib.import_module(module), "__all__", [])
        assert not [name for name in names if not re.search(rf'id="munchausen[\w.]*\.{name}"', page)], module


def test_links_lead_somewhere():
    for page in PAGES:
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (page.parent / target).exists(), (page, target)
