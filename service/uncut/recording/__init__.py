"""`uncut run` and `uncut rerun`: records any program at the model API, and runs it again."""

# In the data directory. It has a folder for each trace that was not stored whole.
UNSENT = "unsent"
