"""`uncut run` and `uncut rerun`: records any program at the model API, and runs it again."""
