"""Class-conditional densities on a clique tree: the generative twin of the sub-models."""
