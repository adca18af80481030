"""Saving and loading models. docs/model-format.md describes the file."""
