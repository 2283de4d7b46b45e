"""Flax modules: torsos, noisy and recurrent layers, the Q-network, the policy network and the causal transformer."""

from munchausen.networks.convolution import Conv
from munchausen.networks.impala import Impala
from munchausen.networks.layers import NoisyDense
from munchausen.networks.policy import Network
from munchausen.networks.q_network import QNetwork
from munchausen.networks.recurrent import Gru
from munchausen.networks.torsos import ConvNet, Hidden, Mlp
from munchausen.networks.transformer import Transformer

__all__ = ["Conv", "ConvNet", "Gru", "Hidden", "Impala", "Mlp", "Network", "NoisyDense", "QNetwork", "Transformer"]
