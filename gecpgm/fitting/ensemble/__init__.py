"""From sub-models to one score: folds, pooling, refinement and averaging."""
