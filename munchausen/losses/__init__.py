"""Pure array functions: heads, target operators, and the published losses made from them."""

from munchausen.losses.categorical import Categorical, project
from munchausen.losses.head import Head, ItemLoss, Prediction, Target, bellman_loss
from munchausen.losses.named import (
    c51_loss,
    dqn_loss,
    iqn_loss,
    m_dqn_loss,
    m_iqn_loss,
    qr_dqn_loss,
    rainbow_loss,
)
from munchausen.losses.offline import (
    awr_actor_loss,
    bc_loss,
    cql_penalty,
    discrete_cql_penalty,
    expectile_loss,
    rebrac_actor_loss,
    regularised_actor_loss,
    similarity_loss,
    td3_bc_actor_loss,
    twin_critic_loss,
)
from munchausen.losses.operators import (
    AdvantageLearning,
    Backup,
    Double,
    Greedy,
    Masked,
    Munchausen,
    Operator,
    QValues,
    greedy_policy,
    select,
    soft_policy,
)
from munchausen.losses.quantile import ImplicitQuantile, Quantile, quantile_regression
from munchausen.losses.scalar import Scalar

__all__ = [
    "AdvantageLearning", "Backup", "Categorical", "Double", "Greedy", "Head", "ImplicitQuantile", "ItemLoss",
    "Masked", "Munchausen", "Operator", "Prediction", "QValues", "Quantile", "Scalar", "Target", "awr_actor_loss",
    "bc_loss", "bellman_loss", "c51_loss", "cql_penalty", "discrete_cql_penalty", "dqn_loss", "expectile_loss",
    "greedy_policy", "iqn_loss", "m_dqn_loss", "m_iqn_loss", "project", "qr_dqn_loss", "quantile_regression",
    "rainbow_loss", "rebrac_actor_loss", "regularised_actor_loss", "select", "similarity_loss", "soft_policy",
    "td3_bc_actor_loss", "twin_critic_loss",
]  # fmt: skip
