"""Writes trials out for other tools, one at a time."""
