"""Ridge-logistic solvers: arrays in, weights out. They know nothing of regions.

Each minimises the weighted log loss of ``softmax(offset + scores)`` plus
``penalty / 2 * |weights|^2``. Two classes have one output, the second's log odds;
more have one output a class. These are scikit-learn's conventions, with penalty = 1 / C.
"""
