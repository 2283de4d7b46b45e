"""From text to token numbers."""

import json
from collections.abc import Iterable
from typing import Any

import numpy as np

from munchausen.errors import require_extra
from munchausen.storage.files import reading
from munchausen.transformers.language.hub import fetch

BYTES = "bytes"

_WHOLE = {"truncation": None, "padding": None}  # A file may ask for every text to be cut to one length.


class Tokenizer:
    """UTF-8's bytes, or the tokenizer.json of a model on the hub or in a folder."""

    def __init__(self, name: str) -> None:
        self._tokenizer: Any = None
        self.num_words = 256
        if name != BYTES:
            require_extra(f"The tokenizer of {name}", "language", "tokenizers")
            import tokenizers

            path = fetch(name, "tokenizer.json")
            with reading(path):
                loaded: Any = tokenizers.Tokenizer.from_str(json.dumps(json.loads(path.read_bytes()) | _WHOLE))
            # From version 1 of that library, a tokenizer must be compiled before it can encode.
            self._tokenizer = loaded if hasattr(loaded, "encode") else loaded.compile()
            self.num_words = self._tokenizer.get_vocab_size()

    def encode(self, pieces: Iterable[str]) -> np.ndarray:
        dtype = np.min_scalar_type(self.num_words - 1)
        return np.concatenate([np.zeros(0, dtype), *(self._encode(piece).astype(dtype) for piece in pieces)])

    def _encode(self, piece: str) -> np.ndarray:
        if self._tokenizer is None:
            return np.frombuffer(piece.encode(), np.uint8)
        return np.asarray(self._tokenizer.encode(piece, add_special_tokens=False).ids)
