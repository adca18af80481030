"""The estimators. They compose the layers below, and compute little themselves."""
