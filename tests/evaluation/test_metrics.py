import numpy as np
import pytest
import statsmodels.api as sm
from scipy.special import logit
from scipy.stats import binomtest
from sklearn import metrics as oracle

from gecpgm.evaluation import calibration_scores, metrics, scorecard


def rare(seed=0, n=1000):
    rng = np.random.default_rng(seed)
    p = rng.beta(0.5, 12, n).round(2).clip(0.005)
    return (rng.uniform(size=n) < p).astype(int), np.column_stack([1 - p, p])


def test_the_prior_predicts_its_likeliest_class_whatever_the_threshold():
    y, said = rare()
    card = scorecard(y, said, [0, 1], [0.96, 0.04], threshold=0.03)
    assert card.loc["accuracy", "prior"] == pytest.approx(np.mean(y == 0))


def test_weighted_figures_with_ties_equal_scikit_learns():
    y, said = rare()
    weights = {"sample_weight": np.arange(len(y)) % 3}
    card = scorecard(y, said, [0, 1], [0.96, 0.04], threshold=0.1, **weights)
    for column, p in (("value", said[:, 1]), ("prior", np.full(len(y), 0.04))):
        expected = {
            "log_loss": oracle.log_loss(y, p, **weights),
            "average_precision": oracle.average_precision_score(y, p, **weights),
            "recall": oracle.recall_score(y, p >= 0.1, **weights),
            "precision": oracle.precision_score(y, p >= 0.1, zero_division=np.nan, **weights),
            "auc": oracle.roc_auc_score(y, p, **weights),
            "accuracy": oracle.accuracy_score(y, p >= 0.1, **weights),
        }
        assert list(card.index) == list(expected)
        np.testing.assert_allclose(card[column], list(expected.values()))


def test_intervals_match_wilsons_and_the_standard_error():
    y, said = rare()
    card = scorecard(y, said, [0, 1], [0.96, 0.04], threshold=0.1)
    wilson = binomtest(int((said[y == 1, 1] >= 0.1).sum()), y.sum()).proportion_ci(method="wilson")
    np.testing.assert_allclose(card.loc["recall", ["lower", "upper"]], wilson, atol=1e-4)
    error = np.log(said[np.arange(len(y)), y]).std() / len(y) ** 0.5
    assert (card["upper"] - card["lower"])["log_loss"] == pytest.approx(3.92 * error, rel=0.2)


@pytest.mark.parametrize("options", [{"positive": 7}, {"threshold": 2}])
def test_a_bad_argument_is_named(options):
    with pytest.raises(ValueError, match=next(iter(options))):
        scorecard(*rare(), [0, 1], [0.96, 0.04], **options)


def test_copies_within_a_group_do_not_narrow_the_intervals():
    rng = np.random.RandomState(0)
    p = rng.rand(80)
    y, probabilities = rng.rand(80) < p, np.column_stack([1 - p, p])
    once = scorecard(y, probabilities, [False, True], [0.5, 0.5])
    rows = np.arange(80).repeat(10)
    copied = scorecard(y[rows], probabilities[rows], [False, True], [0.5, 0.5], groups=rows)
    np.testing.assert_allclose(copied, once)


def test_the_brier_score_and_the_slope_equal_scikit_learns_and_statsmodels():
    y, said = rare()
    card = calibration_scores(y, said, [0, 1], [0.96, 0.04])
    briers = [oracle.brier_score_loss(y, p) for p in (said[:, 1], np.full(len(y), 0.04))]
    np.testing.assert_allclose(card.loc["brier", ["value", "prior"]], briers)
    fit = sm.Logit(y, sm.add_constant(logit(said[:, 1]))).fit(disp=0)
    expected = fit.params[1], *fit.conf_int()[1]
    np.testing.assert_allclose(card.loc["calibration_slope"].iloc[:3], expected, atol=1e-4)


def test_with_more_classes_the_brier_score_sums_over_them():
    rng = np.random.default_rng(0)
    y, said = rng.integers(3, size=200), rng.dirichlet([1, 1, 1], 200)
    card = calibration_scores(y, said, range(3), [1 / 3] * 3)
    assert card.loc["brier", "value"] == pytest.approx(oracle.brier_score_loss(y, said))


@pytest.mark.parametrize("y", [[0, 0, 1, 1], [1, 1, 0, 0], [0, 0, 0, 0]])
def test_separated_outcomes_have_no_slope(y):
    p = np.array([0, 0.2, 0.7, 1])
    card = calibration_scores(y, np.column_stack([1 - p, p]), [0, 1], [0.5, 0.5])
    assert card.loc["calibration_slope"].isna().all()


def test_metrics_equal_scikit_learns_with_weights_and_ties():
    y, probabilities = rare()
    weights = np.random.default_rng(0).exponential(size=len(y))
    expected = {
        "accuracy": oracle.accuracy_score(y, probabilities.argmax(axis=1), sample_weight=weights),
        "log_loss": oracle.log_loss(y, probabilities, sample_weight=weights),
        "auc": oracle.roc_auc_score(y, probabilities[:, 1], sample_weight=weights),
    }
    assert metrics(y, probabilities, [0, 1], weights) == pytest.approx(expected)


@pytest.mark.parametrize("probabilities", [np.full((2, 2), np.nan), np.full((2, 3), 1 / 3)])
def test_metrics_refuse_gaps_and_a_column_too_many(probabilities):
    with pytest.raises(ValueError, match="probabilities"):
        metrics([0, 1], probabilities, [0, 1])


@pytest.mark.parametrize("odd", [np.nan, -1])
def test_metrics_refuses_a_weight_that_is_missing_or_negative(odd):
    with pytest.raises(ValueError, match="sample_weight must be finite and not negative"):
        metrics([0, 1, 1, 0], np.full((4, 2), 0.5), [0, 1], [1, odd, 1, 1])
