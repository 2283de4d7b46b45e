"""Flax Linen modules: torsos, noisy layers and the Q-network that joins them."""

from munchausen.networks.convolution import Conv
from munchausen.networks.layers import NoisyDense
from munchausen.networks.q_network import QNetwork
from munchausen.networks.torsos import ConvNet, Hidden, Mlp

__all__ = ["Conv", "ConvNet", "Hidden", "Mlp", "NoisyDense", "QNetwork"]
