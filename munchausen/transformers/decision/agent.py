"""The Decision Transformer's settings."""

import dataclasses
from dataclasses import field
from typing import Annotated, Any, Literal

import flax.linen as nn
import flax.struct
import jax
from jax import Array

from munchausen.agents.extra_losses import ExtraLoss
from munchausen.agents.hooks import Hook
from munchausen.agents.optimizers import AdamW, Optimizer
from munchausen.agents.protocols import AnyAgent, require_data
from munchausen.datasets.prepared import PreparedDataset
from munchausen.networks import ConvNet
from munchausen.networks.transformer import Transformer
from munchausen.replay import Sampler, Steps, Uniform, Window
from munchausen.replay.dataset import DatasetReplay, read_text
from munchausen.schedules import Clock
from munchausen.settings import Checked, Positive, PositiveCount, Range
from munchausen.spec import Spec
from munchausen.transformers.decision.learner import DecisionLearner
from munchausen.transformers.decision.pretrained import Pretrained
from munchausen.transformers.decision.windows import returns_to_go

_Rate = Annotated[float, Range(0, 0.9)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DecisionTransformer(Checked, AnyAgent):
    """Predicts each action from the return-to-go, the state and the steps before. The defaults are for MuJoCo.

    Args:
        transformer: A `Transformer` from scratch, or a `Pretrained` one.
        optimizer: `AdamW`, or any optax optimiser.
        sampler: How windows are drawn. With `Prioritized`, a window's priority is its loss.
        extra_losses: Terms that are added to the loss.
        hooks: What changes the learner's state at a period.
        encoder: The module that turns images into features. The default passes vectors through.
        stack_size: How many consecutive observations make a state.
        context: A window's length in steps, of three tokens each.
        return_scale: What returns-to-go are divided by. None takes the data's largest.
        embedding: The last step of each token's embedding: layer norm, or tanh.
        positions: With 'timestep' there is a vector for each step's time in its episode. With 'window' there is one for
            the window's time, and one for each slot.
        tie_actions: Whether the output layer is the action embedding, transposed.
        dropout: The dropout of the residual branches.
        attention_dropout: The dropout of the attention weights.
        embedding_dropout: The dropout of the tokens.
        target_returns: The returns to ask for. Each is evaluated apart, and the first is the run's own. None aims at
            the data's best.
        sample_actions: Whether evaluation draws discrete actions from the policy, in place of taking the likeliest.
    """

    transformer: Transformer | Pretrained = field(default_factory=Transformer)
    optimizer: Optimizer = field(default_factory=AdamW)
    sampler: Sampler = field(default_factory=Uniform)
    extra_losses: tuple[ExtraLoss, ...] = ()
    hooks: tuple[Hook, ...] = ()
    encoder: nn.Module = field(default_factory=ConvNet)
    stack_size: PositiveCount = 1
    context: PositiveCount = 20
    return_scale: Positive | None = None
    embedding: Literal["norm", "tanh"] = "norm"
    positions: Literal["timestep", "window"] = "timestep"
    tie_actions: bool = False
    dropout: _Rate = 0.1
    attention_dropout: _Rate = 0.1
    embedding_dropout: _Rate = 0.1

    target_returns: float | tuple[float, ...] | None = None
    sample_actions: bool = False

    @property
    def targets(self) -> tuple[float, ...]:
        return (self.target_returns,) if isinstance(self.target_returns, float) else self.target_returns or ()

    @property
    def pretrained(self) -> Pretrained | None:
        return self.transformer if isinstance(self.transformer, Pretrained) else None

    def learner(self, spec: Spec, data: PreparedDataset | None = None) -> DecisionLearner:
        return DecisionLearner(self, spec, require_data(self, data))

    def replay(self, data: PreparedDataset, window: Window) -> DatasetReplay:
        replay = data.replay(window, self.sampler, return_to_go=returns_to_go(data))
        pretrained = self.pretrained
        if not (pretrained and pretrained.corpus):
            return replay
        tokens = jax.device_put(pretrained.corpus.tokens)
        length = min(pretrained.model.network.num_positions, len(tokens) - 1)
        return _ReplayWithText(**vars(replay), tokens=tokens, text_shape=(pretrained.text_batch_size, length))

    def digests(self) -> dict[str, str]:
        target = {"the first target return": f"{self.targets[0]:.12g}" if self.targets else "the best"}
        return self.pretrained.digests() | target if self.pretrained else target


class _ReplayWithText(DatasetReplay):
    """Given a key, it adds a batch of `text` for the language loss to the extras."""

    tokens: Array
    text_shape: tuple[int, int] = flax.struct.field(pytree_node=False)

    def steps(self, rows: Array, weights: Array, window: Window, clock: Clock, random: Any = None) -> Steps:
        steps = super().steps(rows, weights, window, clock)
        if random is None:
            return steps
        count, length = self.text_shape
        starts = jax.random.randint(random, (count,), 0, len(self.tokens) - length)
        return steps._replace(extras={**steps.extras, "text": read_text(self.tokens, starts, length)})
