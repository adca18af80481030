"""The three classifiers. They check their arguments, call `fitting`, and keep the results."""
