"""The HTTP API: fetch, and every operation on stored data."""
