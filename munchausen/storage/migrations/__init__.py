"""Brings what earlier releases stored to the current formats."""
