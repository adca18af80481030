"""Get the structure out of a fitted learner or classifier."""

from __future__ import annotations

from typing import Any

import networkx as nx


def structure_of(source: Any, *attributes: str) -> Any:
    """Return a fitted estimator's structure: the first of `attributes` that is not None.

    Anything that is not an estimator is returned unchanged.
    """
    if not hasattr(source, "get_params") or isinstance(source, nx.Graph):
        return source
    from sklearn.utils.validation import check_is_fitted  # slow to import, and files need none

    check_is_fitted(source)
    for name in attributes:
        if (structure := getattr(source, name, None)) is not None:
            return structure
    raise TypeError(
        f"{type(source).__name__} holds no structure. Give a gecpgm learner or classifier; "
        "of a Pipeline, give its last step."
    )
