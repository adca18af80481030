"""Helpers that every package shares: type aliases, error messages, seeds and file access."""
