"""The Decision Transformer's settings."""

import dataclasses
from dataclasses import field
from typing import Annotated, Literal

import flax.linen as nn

from munchausen.datasets.prepared import Split
from munchausen.networks import ConvNet
from munchausen.networks.transformer import Transformer
from munchausen.offline.adamw import AdamW
from munchausen.offline.learning import OfflineLearner
from munchausen.settings import Checked, Positive, PositiveCount, Range
from munchausen.transformers.decision.learner import DecisionLearner
from munchausen.transformers.decision.pretrained import Pretrained

_Rate = Annotated[float, Range(0, 0.9)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecisionTransformer(Checked):
    """Predicts each action from the return-to-go, the state and the steps before. The defaults are for MuJoCo."""

    transformer: Transformer | Pretrained = field(default_factory=Transformer)
    optimizer: AdamW = field(default_factory=AdamW)
    encoder: nn.Module = field(default_factory=ConvNet)  # This one passes vectors through.
    stack_size: PositiveCount = 1
    context: PositiveCount = 20  # In steps, of three tokens each.
    return_scale: Positive | None = None  # None takes the data's largest return-to-go.
    embedding: Literal["norm", "tanh"] = "norm"  # What each token ends in.
    # A vector for each step's time in its episode; or one for the window's, and one for each slot.
    positions: Literal["timestep", "window"] = "timestep"
    tie_actions: bool = False  # The head is the action embedding, transposed.
    dropout: _Rate = 0.1  # Of the residual branches.
    attention_dropout: _Rate = 0.1
    embedding_dropout: _Rate = 0.1

    # Each is evaluated apart, and the first is the run's own. None aims at the data's best return.
    target_returns: float | tuple[float, ...] | None = None
    sample_actions: bool = False  # Discrete ones, in place of the likeliest.

    @property
    def targets(self) -> tuple[float, ...]:
        return (self.target_returns,) if isinstance(self.target_returns, float) else self.target_returns or ()

    def learner(self, split: Split) -> OfflineLearner:
        return DecisionLearner(self, split)

    def facts(self) -> dict[str, str]:
        lent = self.transformer.facts() if isinstance(self.transformer, Pretrained) else {}
        return lent | {"the first target return": f"{self.targets[0]:.12g}" if self.targets else "the best"}
