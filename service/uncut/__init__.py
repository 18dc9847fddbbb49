"""Uncut keeps every payload of an AI agent's trace whole and serves it back verified."""
