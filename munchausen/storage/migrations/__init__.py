"""Brings what earlier releases stored to the current formats. No other code knows of those."""
