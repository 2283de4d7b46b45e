"""Lets the files of earlier releases open and continue."""
