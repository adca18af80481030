import numpy as np
import pandas as pd
import pytest

from gecpgm import AutoGECClassifier, GECClassifier, plot
from gecpgm.plot.effects import effect_by_class
from tests.examples import mixed


def test_the_band_drawn_is_the_models_and_missing_is_marked():
    model = AutoGECClassifier(interactions=0).fit(*mixed())
    ax, frame = plot.effect(model, feature="age"), model.effect("age").dropna()
    band = ax.collections[0].get_paths()[0].vertices[:, 1]
    assert (band.min(), band.max()) == pytest.approx((frame["lower"].min(), frame["upper"].max()))
    assert "(missing)" in [text.get_text() for text in ax.texts]


def test_ordered_levels_keep_their_order():
    X, y = mixed(missing=0)
    order = ["pilot", "clerk", "none", "cook"]
    X["job"] = pd.Categorical(X["job"], order, ordered=True)
    ax = plot.effect(GECClassifier().fit(X, y), X, "job")
    assert [text.get_text() for text in ax.get_yticklabels()][:4] == order


def test_a_pair_is_a_family_of_curves_or_a_heat_map():
    model = GECClassifier("full", basis="quadratic").fit(*mixed(missing=0))
    curves, frame = plot.effect(model, feature=("smokes", "age")), model.effect(("smokes", "age"))
    first = frame[frame["smokes"] == frame["smokes"].iloc[0]]
    np.testing.assert_allclose(curves.lines[0].get_ydata(), first["effect"])
    heat = plot.effect(model, feature=("age", "dose")).images[0].get_array()
    assert heat.max() == pytest.approx(model.effect(("age", "dose"))["effect"].max())


def test_calibration_bins_hold_equal_counts():
    X, y = mixed()
    model = GECClassifier().fit(X, y)
    said = plot.calibration(model, X, y).collections[1].get_offsets()[:, 0]
    np.testing.assert_allclose(said, np.sort(model.predict_proba(X)[:, 1]).reshape(10, -1).mean(1))


def test_a_column_that_the_model_does_not_use_is_drawn_flat():
    X, y = mixed()
    X["id"] = [f"row {i}" for i in range(len(X))]
    with pytest.warns(UserWarning, match="id"):
        model = GECClassifier().fit(X, y)
    ax = plot.effect(model, X, "id")
    assert ax.get_xlabel() == "id" and not np.any(ax.lines[0].get_ydata())
    assert "does not use" in ax.texts[0].get_text()


def test_the_heat_map_of_all_classes_holds_each_ones_effect():
    X, _ = mixed()
    model = GECClassifier().fit(X, np.arange(len(X)) % 3)
    expected = [model.effect("job", label=k)["effect"] for k in range(3)]
    assert np.allclose(effect_by_class(model, "job").images[0].get_array(), expected)
