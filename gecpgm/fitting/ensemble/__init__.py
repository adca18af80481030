"""Combining sub-models into one score, by pooling their evidence and refining the result."""
