"""The Decision Transformer and its language models."""
