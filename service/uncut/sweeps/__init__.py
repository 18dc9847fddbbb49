"""Work over many trials: search, export and re-grading."""
