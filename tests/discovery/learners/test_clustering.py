import numpy as np

from gecpgm.discovery import FeatureClustering


def sources(sizes, n_idle):
    """Columns that each follow their own source and one common cause, then columns of noise."""
    rng = np.random.RandomState(0)
    own = np.repeat(rng.normal(size=(400, len(sizes))), sizes, axis=1)
    X = own + rng.normal(size=(400, 1)) + 0.7 * rng.normal(size=own.shape)
    return np.hstack([X, rng.normal(size=(400, n_idle))])


def test_columns_that_depend_on_nothing_do_not_use_up_the_groups():
    groups = FeatureClustering(4).fit(sources([10, 10, 10], 5)).groups_
    assert groups == [tuple(range(start, min(start + 10, 35))) for start in (0, 10, 20, 30)]


def test_sources_of_unequal_size_are_kept_whole():
    groups = FeatureClustering(3).fit(sources([40, 8, 3], 0)).groups_
    assert groups == [tuple(range(40)), tuple(range(40, 48)), (48, 49, 50)]
