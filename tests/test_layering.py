import ast
import subprocess
import sys

from tests.helpers import ROOT

# A package may import only from the levels before its own.
LEVELS = [
    {"errors", "machine", "schedules", "suites"},
    {"columns"},
    {"redaction", "settings", "spec"},
    {"losses", "networks", "replay", "envs"},
    {"storage"},
    {"datasets"},
    {"agents", "estimation"},
    {"transformers"},
    {"runs"},
    {"offline"},
    {"config", "analysis"},
    {"sweeps"},
    {"api"},
    {"cli", "__init__"},
    {"__main__", "worker"},
]


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_point_one_way_and_only_config_imports_gin():
    level = {name: number for number, names in enumerate(LEVELS) for name in names}
    for path in (ROOT / "munchausen").rglob("*.py"):
        owner = path.relative_to(ROOT).parts[1].removesuffix(".py")
        for library, *rest in imports(path):
            assert library != "gin" or owner == "config", path
            if library == "munchausen" and rest and rest[0] not in (owner, "__version__"):
                assert level[rest[0]] < level[owner], f"{path} imports {rest[0]}"


def test_training_imports_no_other_framework():
    code = "import sys, munchausen.api; print({'torch', 'tensorflow', 'tensorboardX'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "set()\n"


def test_listing_imports_nothing_slow():
    code = "import sys; from munchausen.cli.main import main; main(['list']); print({'jax', 'numpy'} & {*sys.modules})"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True)
    assert "m_iqn" in output
    assert output.endswith("set()\n")
