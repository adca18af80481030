import pytest
from matplotlib.figure import Figure
from numpy.testing import assert_allclose
from pgmpy.factors.discrete import DiscreteFactor
from pgmpy.models import DiscreteMarkovNetwork

from gecpgm import plot
from gecpgm.inference import infer


def loop():
    model = DiscreteMarkovNetwork([("a", "b"), ("b", "c"), ("a", "c"), ("c", "d")])
    model.add_factors(*(DiscreteFactor(list(e), [2, 2], [5, 1, 2, 4]) for e in model.edges))
    return model


def test_each_unobserved_variable_is_drawn_at_its_error():
    model, seen = loop(), {"d": 1}
    rows = {"loopy": "bethe", "tree": "junction_tree"}
    ax = plot.approximations(model, rows, evidence=seen, ax=Figure().subplots())
    exact, loopy = (infer(model, each, evidence=seen) for each in (None, "bethe"))
    errors = [abs(loopy.marginal(v)[0] - exact.marginal(v)[0]) for v in "abc"]
    assert min(errors) > 1e-3
    assert_allclose(ax.collections[0].get_offsets()[:, 0], errors)
    assert_allclose(ax.collections[2].get_offsets()[:, 0], 0)
    assert ax.get_yticklabels()[1].get_text() == "tree\nlog Z error +0"


@pytest.mark.parametrize(("given", "error"), [("bethe", TypeError), ([], ValueError)])
def test_approximations_must_be_several(given, error):
    with pytest.raises(error, match="approximations"):
        plot.approximations(loop(), given)
