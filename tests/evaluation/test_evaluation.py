import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_validate

from gecpgm.evaluation import baselines, compare, learning_curve
from tests.examples import mixed, numbers


def test_compare_gives_scikit_learns_scores():
    X, y = numbers(n_classes=3)
    cv, model = StratifiedKFold(4), LogisticRegression()
    found = compare({"lr": model}, X, y, cv=cv).loc["lr"]
    oracle = cross_validate(model, X, y, cv=cv, scoring=["accuracy", "neg_log_loss", "roc_auc_ovr"])
    assert found["accuracy"] == pytest.approx(oracle["test_accuracy"].mean())
    assert found["log_loss"] == pytest.approx(-oracle["test_neg_log_loss"].mean())
    assert found["auc"] == pytest.approx(oracle["test_roc_auc_ovr"].mean())


@pytest.mark.slow
def test_a_learning_curve_improves_with_rows():
    curve = learning_curve(baselines(), *mixed(400), sizes=[12, 300])["log_loss"].unstack()
    assert (curve[300] < curve[12]).all()
