"""The graders that ship with Uncut."""
