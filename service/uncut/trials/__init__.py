"""Trials: transcripts, coverage, manifests and replay, rebuilt from stored records."""
