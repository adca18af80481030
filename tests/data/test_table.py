import numpy as np
import pytest

from gecpgm.data.table import quantiles


@pytest.mark.parametrize("unit", [1, 0.1, 1 / 3])
def test_a_weight_acts_as_repeated_rows_whatever_its_unit(unit):
    rng = np.random.RandomState(0)
    for n in range(1, 80):
        values, repeats = rng.normal(size=n), rng.randint(1, 4, n)
        rows = np.sort(np.repeat(values, repeats))
        expected = [rows[max(-(-k * len(rows) // 20) - 1, 0)] for k in range(21)]
        assert quantiles(values, unit * repeats, np.arange(21) / 20).tolist() == expected
