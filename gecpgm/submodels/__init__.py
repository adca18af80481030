"""From encoded rows and regions to sub-models, and from sub-models to one score.

A feature becomes one or more *atoms*: its value, an indicator a level, or smooth waves.
A *term* is an atom or a product of two. Every built-in model is a `Polynomial`: one
weight matrix over terms.
"""
