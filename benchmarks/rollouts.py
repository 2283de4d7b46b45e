"""Records noisy rollouts of a trained MuJoCo policy: python -m benchmarks.rollouts WEIGHTS ENV OUT

WEIGHTS is the actor of a SAC or TQC agent of the RL Baselines3 Zoo, as safetensors under Stable-Baselines3's names.
"""

import argparse
from collections.abc import Callable

import numpy as np
import safetensors.numpy

import munchausen


def zoo_policy(path: str) -> Callable[[np.ndarray], np.ndarray]:
    tensors = {name.removeprefix("actor."): array for name, array in safetensors.numpy.load_file(path).items()}

    def layer(name: str, x: np.ndarray) -> np.ndarray:
        return tensors[f"{name}.weight"] @ x + tensors[f"{name}.bias"]

    def act(observation: np.ndarray) -> np.ndarray:
        hidden = layer("latent_pi.2", layer("latent_pi.0", observation.astype(np.float32)).clip(0)).clip(0)
        return np.tanh(layer("mu", hidden))

    return act


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("weights", "env", "out"):
        parser.add_argument(name)
    parser.add_argument("--steps", type=int, default=200_000)
    parser.add_argument("--noise", type=float, default=0.2)
    given = parser.parse_args()
    data = munchausen.collect(zoo_policy(given.weights), given.env, steps=given.steps, out=given.out, noise=given.noise)
    print(f"{len(data.returns)} episodes: mean return {np.mean(data.returns):,.0f}, best {max(data.returns):,.0f}")


if __name__ == "__main__":
    main()
