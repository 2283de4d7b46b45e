"""The shipped gin files. This module imports nothing slow, so that `munchausen list` is instant."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# Inside the package once installed, and beside it in a checkout.
GIN_CONFIGS = next(path for path in (_PACKAGE / "gin_configs", _PACKAGE.parent / "gin_configs") if path.is_dir())
DOMAINS, OFFLINE, STUDIES = GIN_CONFIGS / "domains", GIN_CONFIGS / "offline", GIN_CONFIGS / "studies"
# What each domain's defaults are for.
DOMAIN_USES = {
    "atari": "Atari games",
    "minatar": "MinAtar games",
    "grids": "small images",
    "pixels": "larger images",
    "classic": "tasks without images",
}
FINE_TUNING = GIN_CONFIGS / "fine_tuning.gin"
# Where each command's agents, recipes or studies are.
FOLDERS = {"train": GIN_CONFIGS / "agents", "offline": OFFLINE, "pretrain": OFFLINE / "pretraining", "sweep": STUDIES}


def files(command: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(FOLDERS[command].glob("*.gin"))}


def command_for(name: str) -> str | None:
    return next((command for command in FOLDERS if name in files(command)), None)


def summary(path: Path) -> str:
    """A shipped file's first line, which says what it is."""
    return path.read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
