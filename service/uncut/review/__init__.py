"""Sampling, verdicts and their statistics."""
