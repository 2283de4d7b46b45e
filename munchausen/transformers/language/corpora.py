"""What a language model learns from: text, or a synthetic control."""

import dataclasses
import functools
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.special

from munchausen.errors import InputError, require_extra
from munchausen.settings import Checked, Positive, PositiveCount
from munchausen.transformers.language.hub import fetch
from munchausen.transformers.language.tokenizer import Tokenizer

# The training files of each, in the hub's data set Salesforce/wikitext.
_WIKITEXT = {
    "wikitext-2": ["wikitext-2-raw-v1/train-00000-of-00001.parquet"],
    "wikitext-103": [f"wikitext-103-raw-v1/train-0000{part}-of-00002.parquet" for part in range(2)],
}
_PIECE = 1 << 18  # Characters that are tokenised at once.
_CHAIN_LENGTH = 1_024
_MOST_STATES = 10_000


class Corpus(NamedTuple):
    tokens: np.ndarray
    num_words: int
    tokenizer: str | None = None

    def digest(self) -> str:
        return f"{len(self.tokens):,} tokens #{zlib.crc32(self.tokens.data):08x}"


@dataclasses.dataclass(frozen=True)
class Text(Checked):
    """Text files in UTF-8, one after the other.

    Args:
        files: Their paths. 'wikitext-2' and 'wikitext-103' are downloaded.
        tokenizer: A model's name or folder, or 'bytes'.
    """

    files: str | tuple[str, ...] = ()
    tokenizer: str = "openai-community/gpt2"

    @functools.cached_property
    def corpus(self) -> Corpus:
        files = (self.files,) if isinstance(self.files, str) else self.files
        if not files:
            raise InputError("No text is named. Give TEXT_FILE, or 'wikitext-103' to download that.")
        for name in (name for name in files if name not in _WIKITEXT and not Path(name).expanduser().is_file()):
            is_folder = Path(name).expanduser().is_dir()
            raise InputError(
                f"{name} is a folder. Name the files in it." if is_folder else f"There is no text file at {name}."
            )
        tokenizer = Tokenizer(self.tokenizer)
        parts = [
            _wikitext(name, self.tokenizer) if name in _WIKITEXT else tokenizer.encode(_pieces(name)) for name in files
        ]
        return Corpus(np.concatenate(parts), tokenizer.num_words, self.tokenizer)


@dataclasses.dataclass(frozen=True)
class MarkovChain(Checked):
    """A random first-order chain, on which pretraining helps as much as on text (Wang et al. 2024).

    Args:
        num_states: The size of its vocabulary.
        temperature: Each state's successors have a softmax of standard normal logits over this.
        num_tokens: The length of the walk that is learnt from.
    """

    num_states: PositiveCount = 100
    temperature: Positive = 1.0
    num_tokens: PositiveCount = 10_000_000

    @functools.cached_property
    def corpus(self) -> Corpus:
        rng = np.random.default_rng(0)
        states = self.num_states
        if states > _MOST_STATES:
            raise InputError(f"MarkovChain.num_states must be at most {_MOST_STATES:,}, not {states:,}.")
        chances = scipy.special.softmax(rng.standard_normal((states, states)) / self.temperature, axis=1)
        # Each row sums to 1, so state s owns [s, s + 1) of one rising table.
        table = chances.cumsum()
        chains = np.zeros((_CHAIN_LENGTH, -(-self.num_tokens // _CHAIN_LENGTH)), np.uint16)
        state = rng.integers(states, size=chains.shape[1])
        for row in chains:
            row[:] = state = table.searchsorted(state + rng.random(len(state)), "right") % states
        return Corpus(chains.T.ravel()[: self.num_tokens], states)


def _pieces(name: str) -> Iterator[str]:
    try:
        with Path(name).expanduser().open(encoding="utf-8-sig") as file:
            while piece := file.read(_PIECE) + file.readline(_PIECE):
                if "\0" in piece:
                    raise UnicodeError
                yield piece
    except UnicodeError:
        raise InputError(f"{name} is not UTF-8 text. Save it as UTF-8.") from None
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror}.") from None


@functools.lru_cache(maxsize=2)  # Planning a sweep asks for it once for each agent and data set.
def _wikitext(name: str, tokenizer: str) -> np.ndarray:
    require_extra("WikiText", "language", "pyarrow")
    import pyarrow.parquet

    files = (
        pyarrow.parquet.ParquetFile(fetch("Salesforce/wikitext", file, kind="dataset")) for file in _WIKITEXT[name]
    )
    return Tokenizer(tokenizer).encode(
        "".join(rows["text"].to_pylist()) for file in files for rows in file.iter_batches(1_000)
    )
