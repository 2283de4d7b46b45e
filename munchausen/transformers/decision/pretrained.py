"""A language model to start from, and what else the paper takes from it."""

import dataclasses
import functools
from typing import Literal

from munchausen.errors import InputError
from munchausen.settings import Checked, NonNegative, PositiveCount
from munchausen.transformers.language.corpora import Corpus, Text
from munchausen.transformers.language.sources import PretrainedModel


@dataclasses.dataclass(frozen=True, kw_only=True)
class Pretrained(Checked):
    """The loss is actions + λ₁ · similarity + λ₂ · language. Both weights fall to 0 in `decay_updates`.

    Args:
        source: A name on the hub, a model's folder, or a run of `munchausen pretrain`.
        random_weights: Whether only the model's size is taken. There are then no words to be similar to.
        reuse_positions: Whether its table of positions is the time embedding.
        frozen: Whether its transformer blocks are left untrained.
        similarity: 'cosine' is the paper's formula. 'authors' is their code's, which never sums over features.
        similarity_weight: λ₁, the weight of the tokens' similarity to the word embeddings.
        num_centres: How many k-means centres stand for those embeddings.
        language_weight: λ₂, the weight of the language loss.
        text: What that loss goes on learning from: files, or 'wikitext-103'. Without text it is off.
        text_batch_size: The windows of text in each update.
        decay_updates: The updates over which both weights fall to 0.
    """

    source: str
    random_weights: bool = False
    reuse_positions: bool = True
    frozen: bool = False
    similarity_weight: NonNegative = 0.1
    num_centres: PositiveCount = 1_000
    language_weight: NonNegative = 0.2
    text: str | tuple[str, ...] | None = None
    text_batch_size: PositiveCount = 2
    decay_updates: PositiveCount = 5_000
    similarity: Literal["cosine", "authors"] = "cosine"

    @functools.cached_property
    def model(self) -> PretrainedModel:
        return PretrainedModel(self.source)

    @property
    def uses_similarity(self) -> bool:
        return bool(self.similarity_weight) and not self.random_weights

    @functools.cached_property
    def corpus(self) -> Corpus | None:
        """The text for the language loss, if that is in use."""
        if not (self.text and self.language_weight and self.model.tokenizer):
            return None
        corpus = Text(self.text, self.model.tokenizer).corpus
        if len(corpus.tokens) < 2 or corpus.num_words > self.model.network.num_words:
            cause = "it is empty" if len(corpus.tokens) < 2 else f"the tokenizer of {self.source} has too many words"
            raise InputError(f"Cannot learn from Pretrained.text: {cause}.")
        return corpus

    def digests(self) -> dict[str, str]:
        size = self.model.network.transformer
        weights = "random" if self.random_weights else self.model.digest()
        digests = {"the language model": f"{size.num_layers} × {size.width} {weights}"}
        return digests | {"the text": self.corpus.digest()} if self.corpus else digests

    def describe(self) -> str:
        start = f"random weights of the size of {self.source}" if self.random_weights else self.source
        kept = "its positions" if self.reuse_positions else "new positions"
        if self.frozen:
            kept += " and frozen blocks"

        loss = "actions"
        if self.uses_similarity:
            loss += f" + {self.similarity_weight} × similarity"
        if self.corpus:
            loss += f" + {self.language_weight} × language"
        if self.uses_similarity or self.corpus:
            loss += f", until update {self.decay_updates:,}"

        description = f"Starting from {start}, with {kept}. Loss: {loss}."
        if self.language_weight and not self.model.tokenizer:
            return f"{description} There is no language loss, as that model has not learnt from text."
        if self.language_weight and not self.text:
            return f"{description} The language loss is off until Pretrained.text names files or 'wikitext-103'."
        return description
