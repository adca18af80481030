import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import FixedThresholdClassifier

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
    assert np.isin(heat.compressed(), model.effect(("age", "dose"))["effect"]).all()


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


@pytest.fixture(scope="module")
def skewed():
    """A model of a skewed income, and a loan that follows it closely."""
    rng = np.random.RandomState(0)
    size = rng.normal(size=1000)
    X = pd.DataFrame({"income": np.exp(size), "loan": size + 0.2 * rng.normal(size=1000)})
    X.loc[0, "income"] = 900
    y = size + rng.logistic(size=1000) > 0
    return GECClassifier("full", basis="quadratic").fit(X, y), X, y


def test_a_heat_map_is_blank_where_no_rows_lie_and_its_colours_span_the_rest(skewed):
    model, X, _ = skewed
    image = plot.effect(model, X, ("income", "loan")).images[0]
    blank = np.ma.getmaskarray(image.get_array())
    assert blank[0, -1] and blank[-1, 0] and not blank[0, 0] and not blank[-1, -1]
    assert image.get_clim()[1] == pytest.approx(np.abs(image.get_array()).max())


def test_without_rows_a_pair_of_rare_levels_is_blank():
    rng = np.random.RandomState(0)
    X = pd.DataFrame(rng.choice(["common", "rare"], (500, 2), p=[0.96, 0.04]), columns=["a", "b"])
    model = GECClassifier("full", basis="quadratic").fit(X, rng.rand(500) < 0.5)
    blank = plot.effect(model, feature=("a", "b")).images[0].get_array().mask
    assert blank.tolist() == [[False, False], [False, True]]


def test_a_skewed_columns_rows_fill_its_axis_and_the_tail_is_still_drawn(skewed):
    model, X, _ = skewed
    ax = plot.effect(model, feature="income")
    points = [(x, 0) for x in X["income"].quantile([0.05, 0.95, 1])]
    low, high, last = (ax.transData - ax.transAxes).transform(points)[:, 0]
    assert high - low > 1 / 3 and last < 1
    x, drawn = ax.lines[0].get_data()
    np.testing.assert_allclose(drawn, model.effect("income", grid=x)["effect"])
    assert plot.effect(model, feature="loan").get_xscale() == "linear"


def test_limits_give_pictures_one_scale(skewed):
    model, X, _ = skewed
    assert len({plot.effect(model, feature=name, limits=(-9, 9)).get_ylim() for name in X}) == 1
    with pytest.raises(ValueError, match="limits"):
        plot.effect(model, feature="loan", limits=(1, -1))


def test_the_roc_curve_has_the_auc_and_marks_a_wrappers_threshold(skewed):
    model, X, y = skewed
    wrapper = FixedThresholdClassifier(model, threshold=0.2, pos_label=False).fit(X, y)
    curve, _, mark = plot.roc(wrapper, X, y).lines
    area = np.trapezoid(curve.get_ydata(), curve.get_xdata())
    assert area == pytest.approx(roc_auc_score(y, wrapper.decision_function(X)))
    called = ~wrapper.predict(X)
    assert mark.get_xydata().tolist() == [[called[y].mean(), called[~y].mean()]]
