import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from gecpgm.fitting.submodels.fitter import count_patterns


@given(st.lists(st.integers(1, 9), min_size=1, max_size=4), st.integers(2, 5), st.integers(1, 200))
def test_counts_are_the_summed_weights_of_each_class_and_pattern(radix, n_classes, n_rows):
    rng = np.random.default_rng(0)
    codes = np.array([rng.integers(base, size=n_rows) for base in radix * 2], np.uint8)
    features = np.arange(len(codes)).reshape(2, -1)
    y, weights = rng.integers(n_classes, size=n_rows), rng.random(n_rows)
    expected = np.zeros((2, n_classes, *radix))
    for own, region in zip(expected, features):
        np.add.at(own, (y, *codes[region]), weights)
    found = count_patterns(codes, features, np.array(radix), y, weights, n_classes)
    assert_allclose(found, expected.reshape(2, n_classes, -1))
