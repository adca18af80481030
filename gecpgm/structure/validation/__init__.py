"""Checking a clique tree or a factorization, and repairing a broken tree."""
