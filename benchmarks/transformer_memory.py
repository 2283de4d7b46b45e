"""The memory that XLA plans for one update of each transformer: python -m benchmarks.transformer_memory [CASE...]

It only compiles, for JAX's default device. It downloads GPT-2.
"""

import sys
import tempfile
from pathlib import Path
from pydoc_data.topics import topics

import jax

import munchausen
from munchausen.config.isolation import isolated
from munchausen.config.offline import resolve_offline, resolve_pretraining
from munchausen.offline import OfflineLoop

CASES = {
    "dt/Hopper": ("dt", "Hopper-v5"),
    "dt/Breakout": ("dt", "ALE/Breakout-v5"),
    "dt/Pong": ("dt", "ALE/Pong-v5"),
    "dt_gpt2/Hopper": ("dt_gpt2", "Hopper-v5"),
    "dt_gpt2/Breakout": ("dt_gpt2", "ALE/Breakout-v5"),
    "dt_gpt2/Pong": ("dt_gpt2", "ALE/Pong-v5"),
    "chibit": ("chibit", None),
}


def build(case: str, folder: Path) -> OfflineLoop:
    """The shipped recipe on a little random data, with the language loss if it has one."""
    agent, env = CASES[case]
    text = folder / "text.txt"
    text.write_text("\n".join(topics.values()), "utf-8")
    if env is None:
        with isolated():
            return OfflineLoop(resolve_pretraining(agent, [text], (), ()).experiment)
    data = munchausen.collect("random", env, steps=1_000, out=folder / "data")
    bindings = [{"Pretrained.text": str(text)}] if agent == "dt_gpt2" else []
    with isolated():
        layers = resolve_offline(agent, data, None, bindings=bindings)
        return OfflineLoop(layers.experiment, layers.episodes)


def main() -> None:
    for case in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as folder:
            loop = build(case, Path(folder))
        program = loop.trace().lower().compile()
        state = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(loop.state_shapes))
        temporaries = program.memory_analysis().temp_size_in_bytes
        print(f"{case}: {state / 1e9:.2f} GB of state, {temporaries / 1e9:.2f} GB of temporaries", flush=True)


if __name__ == "__main__":
    main()
