"""The message shapes of each model API."""
