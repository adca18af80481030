import numpy as np
import pandas as pd
import pytest
from sklearn.model_selection import FixedThresholdClassifier

from gecpgm import AutoGECClassifier, CliqueBayesClassifier, GECClassifier
from gecpgm.export import points
from tests.examples import mixed, numbers
from tests.export.engines import DATABASES

X, y = mixed(400)
X = X.assign(visits=np.arange(400) % 5, day=pd.date_range("2020-01-01", periods=400))


def holds(column, cell, others):
    if isinstance(cell, pd.Interval):
        return (cell.left < column) & (column <= cell.right)
    if cell == "missing":
        return ~np.any([holds(column, other, []) for other in others - {"missing"}], axis=0)
    return column == cell


def totals(card, rows):
    """Score rows from the frame alone."""
    found = np.full(len(rows), card["points"][0])
    for term, cells in card[1:].groupby("term", sort=False):
        names, bins = term, cells["bin"].tolist()
        if not isinstance(term, tuple):
            names, bins = (term,), [(cell,) for cell in bins]
        for cell, n in zip(bins, cells["points"], strict=True):
            inside = [
                holds(rows[name], cell[i], {each[i] for each in bins} | own_bins(card, name))
                for i, name in enumerate(names)
            ]
            found += n * np.all(inside, axis=0)
    return found


def own_bins(card, name):
    return {cell for term, cell in zip(card["term"], card["bin"], strict=True) if term == name}


def exact(model, rows, label):
    p = model.predict_proba(rows)[:, model.classes_.tolist().index(label)]
    return 600 + 20 * np.log2(p / (1 - p) / 50)


@pytest.mark.slow
@pytest.mark.parametrize(
    "model",
    [
        AutoGECClassifier(interactions=[("age", "smokes"), ("job", "smokes", "visits")]),
        AutoGECClassifier(interactions=0, monotonic_cst={"age": -1}),
        GECClassifier(standardize=True),
        GECClassifier([("age", "job"), ("age", "smokes"), ("day",)], basis="smooth"),
        GECClassifier("full", standardize=True),
    ],
    ids=["interactions", "monotone", "linear", "smooth", "full"],
)
def test_totals_from_the_frame_are_as_near_to_the_model_as_it_states(model):
    card = points(model.fit(X, y))
    errors = np.abs(totals(card, X) - exact(model, X, "well"))
    assert card["points"].dtype.kind == "i" and card.attrs["cutoff"] is None
    assert errors.max() <= card.attrs["max_error"] and errors.mean() < 20 / 2
    rows = X.mask(np.random.RandomState(0).rand(*X.shape) < 0.1).astype({"smokes": "boolean"})
    for engine in DATABASES:
        assert (
            engine(card, rows)["points"].tolist()
            == totals(card, rows.astype({"smokes": object})).tolist()
        )
    assert errors.mean() == pytest.approx(card.attrs["mean_error"], rel=0.3)


@pytest.mark.filterwarnings("ignore:.*new values")
@pytest.mark.parametrize("basis", ["linear", "quadratic"])
def test_categories_gaps_and_unseen_levels_are_exact_up_to_rounding(basis):
    rows = X[["job", "smokes", "visits"]].astype({"visits": str, "smokes": object})
    model = GECClassifier([("job", "smokes"), ("smokes", "visits")], basis=basis).fit(rows, y)
    rows = rows.mask(np.random.RandomState(0).uniform(size=rows.shape) < 0.4)
    rows = rows.replace("pilot", "diver")
    card = points(model, pdo=2000, base=(60_000, 50))
    assert np.abs(totals(card, rows) - 100 * exact(model, rows, "well")).max() < 4


@pytest.mark.parametrize("pdo", [20, -20])
def test_the_points_and_the_cutoff_follow_the_positive_class(pdo):
    model = GECClassifier().fit(X[["job", "smokes"]], y)
    wrapper = FixedThresholdClassifier(model, threshold=0.6, pos_label="ill")
    card, rows = points(wrapper, pdo=pdo), X[["job", "smokes"]]
    found = totals(card, rows)
    assert np.abs(found - 600 - pdo / 20 * (exact(model, rows, "ill") - 600)).max() < 2
    is_called = pdo * (found - card.attrs["cutoff"]) >= 0
    assert is_called.any() and (is_called == (wrapper.predict(rows) == "ill")).all()


def test_a_card_may_be_edited_before_it_is_exported():
    card = points(GECClassifier().fit(X[["age", "job"]], y))
    edited = card[1:].sort_values("points")
    assert (DATABASES[0](edited, X)["points"] == totals(card, X) - card["points"][0]).all()


def test_edges_are_round_unless_they_are_given():
    model = GECClassifier(standardize=True).fit(X[["age"]], y)
    assert all(cell.right % 1 == 0 for cell in points(model)["bin"][1:-2])
    given = points(model, bins={"age": [0, 33.33, 50, 99]})
    assert [cell.right for cell in given["bin"][1:-1]] == [33.33, 50, np.inf]


@pytest.mark.slow
@pytest.mark.parametrize("least", [0.03, 0.1])
def test_bins_follow_the_shape_and_hold_their_share(least):
    rng = np.random.RandomState(0)
    rows = pd.DataFrame(
        {"a": rng.uniform(0, 100, 8000), "b": rng.poisson(0.3, 8000) * rng.rand(8000)}
    )
    model = AutoGECClassifier().fit(
        rows, (rows.a - 50).clip(0) / 10 + rows.b > rng.logistic(2, size=8000)
    )
    card = points(model, bins=6, least_share=least)
    for name in rows:
        bins = pd.IntervalIndex(
            [cell for cell in card["bin"][card.term == name] if isinstance(cell, pd.Interval)]
        )
        assert pd.cut(rows[name], bins).value_counts(normalize=True).min() >= 0.9 * least
        assert name == "b" or least == 0.1 or bins[0].right > 40


def test_the_zeros_of_a_count_get_their_own_bin():
    rng = np.random.RandomState(0)
    counts = pd.DataFrame({"late": rng.geometric(0.2, 500) * (rng.uniform(size=500) < 0.3)})
    model = AutoGECClassifier().fit(counts, 2 * (counts["late"] > 0) > rng.logistic(size=500))
    assert {0, pd.Interval(-np.inf, 0)} & set(points(model)["bin"])


def test_what_cannot_be_a_scorecard_is_refused_by_name():
    with pytest.raises(ValueError, match="two classes, and this model has 3"):
        points(GECClassifier().fit(*numbers(n_classes=3)))
    with pytest.raises(TypeError, match="CliqueBayesClassifier"):
        points(CliqueBayesClassifier().fit(*numbers()))
    model = GECClassifier("full", basis="quadratic").fit(*numbers())
    for arguments, message in [
        ({"bins": 100, "least_share": 0}, "10 interactions need .* cells"),
        ({"pdo": 0}, "pdo must"),
        ({"base": (600, 0)}, "base must"),
        ({"base": 600}, "base must"),
    ]:
        with pytest.raises(ValueError, match=message):
            points(model, **arguments)
