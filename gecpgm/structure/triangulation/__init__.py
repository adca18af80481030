"""From a graph to a junction tree, and bounds on how narrow one can be."""
