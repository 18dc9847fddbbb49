"""Runs graders over trials. A grader runs where the user does, never on a server."""
