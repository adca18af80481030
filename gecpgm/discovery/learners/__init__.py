"""The structure learners."""
