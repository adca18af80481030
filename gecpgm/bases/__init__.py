"""Basis functions of one feature, and the terms that are their products."""
