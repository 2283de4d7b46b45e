"""The random actions that sit on top of every exploration rule."""

import numpy as np


def random_actions(draws: np.ndarray, num_actions: int, legal: np.ndarray | None) -> np.ndarray:
    """Turns `draws` [batch] in [0, 1) into actions that are uniform over the legal ones."""
    if legal is None:
        return (draws * num_actions).astype(np.int32)
    rank = (draws * legal.sum(1)).astype(np.int32)
    return (legal.cumsum(1) > rank[:, None]).argmax(1).astype(np.int32)


def epsilon_greedy(
    chosen: np.ndarray,
    epsilon: float,
    rng: np.random.Generator,
    num_actions: int,
    legal: np.ndarray | None = None,
    *,
    length: float = 1,
    held: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Replaces a share ε of the `chosen` actions by random ones, and says which it replaced.

    A random action is held for `length` steps on average, which reaches states that dithering does
    not. `held` is each row's random action of the step before, or −1.
    """
    draws = rng.random((2, len(chosen)))
    actions, go_on = random_actions(draws[0], num_actions, legal), 1 - 1 / length
    # Runs start less often the longer they last, so that they still make up a share ε of the steps.
    start = epsilon * (1 - go_on) / (1 - epsilon * go_on)
    is_random = draws[1] < start
    if go_on and held is not None:
        running = held >= 0
        allowed = True if legal is None else legal[np.arange(len(held)), held]
        actions = np.where(running & allowed & (draws[1] < go_on), held, actions)
        is_random = np.where(running, draws[1] < go_on + (1 - go_on) * start, is_random)
    return np.where(is_random, actions, chosen), is_random
