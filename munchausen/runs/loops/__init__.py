"""The two loops that advance a run: on the host, and compiled."""
