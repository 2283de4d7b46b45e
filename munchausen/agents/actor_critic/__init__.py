"""Agents for continuous actions, with a policy and critics."""
