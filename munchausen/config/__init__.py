"""Reads gin files and bindings into an experiment. No other package imports gin."""
