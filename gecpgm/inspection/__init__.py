"""Reading a fitted additive model: contributions, effects, a summary, and a pgmpy network."""
