"""Scores, all derived from the overlap table."""
