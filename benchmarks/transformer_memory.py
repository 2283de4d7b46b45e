"""The memory that XLA plans for one update of each transformer: python -m benchmarks.transformer_memory [CASE...]

It only compiles, for JAX's default device. It downloads GPT-2.
"""

import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from pydoc_data.topics import topics

import munchausen
from munchausen.config.isolation import isolated
from munchausen.config.offline import resolve_offline, resolve_pretraining
from munchausen.offline import OfflineLoop
from munchausen.runs.memory import tree_bytes

CASES = {
    "dt/Hopper": ("dt", "Hopper-v5"),
    "dt/Breakout": ("dt", "ALE/Breakout-v5"),
    "dt/Pong": ("dt", "ALE/Pong-v5"),
    "dt_gpt2/Hopper": ("dt_gpt2", "Hopper-v5"),
    "dt_gpt2/Breakout": ("dt_gpt2", "ALE/Breakout-v5"),
    "dt_gpt2/Pong": ("dt_gpt2", "ALE/Pong-v5"),
    "chibit": ("chibit", None),
}


def offline_loop(agent: str, env: str | None, folder: Path, files: Sequence[Path] = ()) -> OfflineLoop:
    """The shipped recipe on a little random data, with the language loss if it has one. `files` are a study's."""
    text = folder / "text.txt"
    text.write_text("\n".join(topics.values()), "utf-8")
    if env is None:
        with isolated():
            return OfflineLoop(resolve_pretraining(agent, [text], (), ()).experiment)
    data = munchausen.collect("random", env, steps=1_000, out=folder / "data")
    with isolated():
        # As in a sweep, an agent ignores the bindings that are not for it.
        layers = resolve_offline(agent, data, None, files, [{"Pretrained.text": str(text)}], in_sweep=True)
        return OfflineLoop(layers.experiment, layers.episodes)


def main() -> None:
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            loop = offline_loop(*CASES[case], Path(folder))
        program = loop.trace().lower().compile()
        state = tree_bytes(loop.state_shapes)
        temporaries = program.memory_analysis().temp_size_in_bytes
        print(f"{case}: {state / 1e9:.2f} GB of state, {temporaries / 1e9:.2f} GB of temporaries", flush=True)


if __name__ == "__main__":
    main()
