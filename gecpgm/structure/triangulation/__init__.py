"""Triangulation: junction trees of graphs, and bounds on treewidth."""
