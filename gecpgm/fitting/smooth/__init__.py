"""The smooth basis: a function for each feature and clique, each under its own learned penalty."""
