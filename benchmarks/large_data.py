"""Opens large data sets, and trains a little on them: python -m benchmarks.large_data DIR

It makes a table of 1M rows, a 1M-step hdf5 file in D4RL's layout and 500,000 Atari steps in DQN Replay's,
unless DIR has them.
"""

import argparse
import gzip
import json
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from benchmarks.offline_subjects import arrays

_MEASURE = """
import json, resource, sys, tempfile, time
import munchausen
from munchausen.offline import Dataset
agent, source, *bindings = sys.argv[1:]
start = time.perf_counter()
steps = int(Dataset(source).open().lengths.sum())
opened = time.perf_counter()
with tempfile.TemporaryDirectory() as run:
    short = ["OfflineRunner.num_iterations = 1", "OfflineRunner.training_steps = 2", *bindings]
    munchausen.train_offline(agent, source, env="none", base_dir=run, gin_bindings=short)
seconds = {"open": round(opened - start, 1), "whole run": round(time.perf_counter() - opened, 1)}
peak = round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9, 2)
print(json.dumps({"steps": steps, "seconds": seconds, "peak_gb": peak}))
"""


def write_hdf5(path: Path) -> None:
    columns = arrays(17, 6, 1_000_000)
    following = np.roll(columns["observations"], -1, 0) + columns["timeouts"][:, None]
    with h5py.File(path, "w") as file:
        for name, column in (columns | {"next_observations": following}).items():
            file.create_dataset(name, data=column, compression="gzip")


def write_table(path: Path) -> None:
    """Shuffled rows with text ids, dates, ten numbers, a category, and actions as text."""
    rng = np.random.default_rng(0)
    rows = np.arange(1_000_000)
    table = pd.DataFrame(rng.normal(size=(len(rows), 10))).add_prefix("x")
    table = table.assign(
        episode=np.char.add("user", (rows // 20).astype(str)), timestamp=pd.to_datetime(rows, unit="s")
    )
    table = table.assign(**{name: rng.choice([*"abc"], len(rows)) for name in ("region", "action")})
    table = table.assign(reward=rng.normal(size=len(rows)), done=rows % 20 == 19).sample(frac=1, random_state=0)
    table.to_csv(path) if path.suffix == ".csv" else table.to_parquet(path)


def write_dqn_replay(folder: Path) -> None:
    folder.mkdir()
    rows = np.arange(100_000)
    frames = np.full((len(rows), 84, 84), 87, np.uint8)
    frames[rows, rows % 84, rows % 83] = 200
    columns = {"observation": frames, "action": np.int32(rows % 4), "reward": np.float32(rows % 50 == 0)}
    for name, column in (columns | {"terminal": np.uint8(rows % 1_000 == 999)}).items():
        with gzip.open(first := folder / f"$store$_{name}_ckpt.0.gz", "wb", compresslevel=1) as file:
            np.save(file, column)
        for number in range(1, 5):
            (folder / f"$store$_{name}_ckpt.{number}.gz").symlink_to(first.name)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    (folder := parser.parse_args().folder).mkdir(parents=True, exist_ok=True)
    writers = {"log.csv": write_table, "log.parquet": write_table, "steps.hdf5": write_hdf5, "frames": write_dqn_replay}
    for name, write in writers.items():
        if not (folder / name).exists():
            write(folder / name)
    (folder / "text.txt").write_text("The baron rode on a cannonball. " * 1_000)
    for work in (
        ["cql", "log.csv"],
        ["cql", "log.parquet"],
        ["td3_bc", "steps.hdf5"],
        ["cql", "frames", "OfflineRunner.batch_size = 32"],
        ["dt_gpt2", "steps.hdf5", "Pretrained.text = 'text.txt'", "OfflineRunner.held_out_share = 0"],
    ):
        printed = subprocess.check_output([sys.executable, "-c", _MEASURE, *work], cwd=folder, text=True)
        print(json.dumps({"work": work[:2]} | json.loads(printed.splitlines()[-1])), flush=True)


if __name__ == "__main__":
    main()
