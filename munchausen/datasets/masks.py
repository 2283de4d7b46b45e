"""Action masks in logged data, whether they are inside its observations or beside them."""

from typing import NamedTuple

import numpy as np

from munchausen.datasets.episodes import OBSERVATIONS, Episodes
from munchausen.envs.masks import is_binary, mask_key, split_mask
from munchausen.errors import InputError
from munchausen.spec import Tree


class LoggedMasks(NamedTuple):
    """Observations and action masks, as the data has them."""

    seen: Tree  # The observations without a mask.
    masks: np.ndarray | None
    key: str  # Where the masks are in the data.


class FittedMasks(NamedTuple):
    """Action masks that have been aligned with their steps, and allow every logged action."""

    legal: np.ndarray  # [rows, actions]
    has_final: np.ndarray  # For each episode: whether the observation that it ended in is known, with its mask.
    notes: list[str]


def logged_masks(episodes: Episodes) -> LoggedMasks:
    observations = episodes.columns[OBSERVATIONS]
    if has_mask_part(observations):
        seen, masks = split_mask(observations)
        return LoggedMasks(seen, masks, f"{OBSERVATIONS}/{mask_key(observations)}")
    return LoggedMasks(observations, episodes.masks, episodes.mask_key)


def has_masks(episodes: Episodes) -> bool:
    return logged_masks(episodes).masks is not None


def has_mask_part(observation: Tree) -> bool:
    """Whether a tree of arrays or of fields has a mask, and something besides."""
    return bool(mask_key(observation)) and len(observation) > 1


def fit_masks(episodes: Episodes, actions: np.ndarray, num_actions: int) -> FittedMasks:
    """Masks for training on `actions` [rows], which count from 0. Data without masks allows every action."""
    _, given, key = logged_masks(episodes)
    if given is None:
        note = "The data has no action masks, so the environment's apply only in evaluation."
        return FittedMasks(np.ones((len(actions), num_actions), bool), episodes.has_final, [note])
    if given[0].size != num_actions or not is_binary(given):
        raise InputError(f"The data's {key} must hold a 0 or a 1 for each of {num_actions} actions.")

    legal = given.reshape(len(given), num_actions).astype(bool)
    rows = episodes.step_rows()
    has_final = episodes.has_final
    notes = [f"Action masks are read from {key!r}."]
    if given is episodes.masks:
        # The mask in a step's info applies to the next step, and a log may store it in the row of either step.
        shifted = np.roll(legal, 1, axis=0)
        shifted[episodes.starts] = True
        fits_here, fits_shifted = (each[rows, actions[rows]].all() for each in (legal, shifted))
        if fits_shifted and not fits_here and not legal[episodes.finals].any():
            legal = shifted
            notes.append("Each is for the step after its row, as only then are all the logged actions legal.")
        # Without the last observation's mask, its value would be taken over actions that may be illegal.
        has_final = has_final & legal[episodes.finals].any(1)
    legal[rows[~legal[rows].any(1)]] = True
    illegal = rows[~legal[rows, actions[rows]]]
    if len(illegal):
        legal[illegal, actions[illegal]] = True
        notes.append(f"{len(illegal):,} logged action(s) go against their masks, and count as legal at those steps.")
    return FittedMasks(legal, has_final, notes)
