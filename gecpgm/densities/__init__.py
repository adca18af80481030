"""Generative models of the features given the class, which factorise over a clique tree."""
