"""Fitting: sub-models and their pooling, the smooth model, and the solvers that they share."""
