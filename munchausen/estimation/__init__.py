"""Off-policy evaluation: what a policy would earn, estimated from a log of another's episodes."""

from munchausen.estimation.estimates import Estimate, Estimates, PolicyEstimate, estimate_returns

__all__ = ["Estimate", "Estimates", "PolicyEstimate", "estimate_returns"]
