import io
import warnings

import numpy as np
import pandas as pd
import pytest

from gecpgm import GECClassifier
from gecpgm.data import ColumnWarning
from gecpgm.io import iter_table


def draw(seed, n):
    rng = np.random.default_rng(seed)
    columns = {
        "income": rng.lognormal(4, 1, n).round(),
        "wealth": rng.lognormal(0, 2, n),
        "loss": -rng.pareto(2, n),
        "age": rng.integers(18, 90, n),
        "returns": rng.standard_t(3, n),
        "claims": rng.exponential(size=n) * (rng.random(n) < 0.05),
        "day": np.datetime64("2020-01-01") + rng.integers(900, size=n),
    }
    return pd.DataFrame(columns)


def notes(train, new):
    model = GECClassifier("independent").fit(train, np.arange(len(train)) % 2)
    with warnings.catch_warnings(record=True, action="always") as caught:
        list(iter_table(io.StringIO(new.to_csv(index=False)), model))
    return [str(each.message) for each in caught if each.category is ColumnWarning]


@pytest.mark.slow
@pytest.mark.parametrize("n", [100, 300, 3000])
def test_ordinary_tails_are_not_noted(n):
    assert notes(draw(n, n), draw(1, 5000)) == []


def test_far_values_are_noted_once_a_column_with_their_count():
    new = draw(1, 200)
    new.loc[[3, 150], "income"], new.loc[0, "age"] = 99999999, -999
    new.loc[7, "day"] = pd.Timestamp("1900-01-01")
    income, age, day = notes(draw(0, 1000), new)
    assert "'income': 2 values" in income and "99999999 on line 5" in income
    assert "'age': 1 value" in age and "18 to 89" in age
    assert "1900-01-01 on line 9" in day
