"""A callback that sends each row of metrics to Weights & Biases."""

import uuid
from pathlib import Path
from typing import Any, Self

from munchausen.errors import RunError, require_extra
from munchausen.storage.directory import read_manifest
from munchausen.storage.files import write_bytes
from munchausen.storage.metrics import Row

_ID_FILE = "wandb-id"


class WandbTracker:
    """Tracks the run in `directory`, which keeps an id so that a resume continues the same W&B run."""

    def __init__(self, project: str, directory: Path) -> None:
        require_extra("Weights & Biases", "wandb", "wandb")
        self._project = project
        self._directory = directory
        self._run: Any = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type | None, *_: object) -> None:
        if self._run:
            self._run.finish(exit_code=int(kind is not None))

    def __call__(self, row: Row) -> None:
        self._run = self._run or self._start()
        # W&B drops a step that it has already, such as one that is repeated after a kill.
        self._run.log({name: value for name, value in row.items() if value is not None}, step=row["steps"], commit=True)

    def _start(self) -> Any:
        import wandb

        manifest = read_manifest(self._directory)
        assert manifest, "A run writes its run.json before its first row."
        id_file = self._directory / _ID_FILE
        if not id_file.exists():
            write_bytes(id_file, uuid.uuid4().hex[:12].encode())
        try:
            return wandb.init(
                project=self._project,
                id=id_file.read_text().strip(),
                resume="allow",
                name=f"{manifest.agent} {manifest.task} seed {manifest.seed}",
                group=manifest.agent,
                config=manifest.settings,
                allow_val_change=True,
                dir=self._directory,
                reinit="create_new",
                # The command line, the console and the code may all hold secrets.
                settings=wandb.Settings(x_disable_meta=True, console="off", disable_git=True, save_code=False),
            )
        except wandb.Error as error:
            raise RunError(f"Weights & Biases could not start: {error} The run is saved.") from error
