"""From regions to fitted sub-models: the built-in logistic ones, or a user's own."""
