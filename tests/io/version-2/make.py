"""How the files here, and `observed.json`, were made. It overwrites nothing: see README.md."""

import json
from pathlib import Path

import networkx as nx
from sklearn.naive_bayes import GaussianNB

from gecpgm import AutoGECClassifier as Auto
from gecpgm import CliqueBayesClassifier as Bayes
from gecpgm import GECClassifier as GEC
from gecpgm import discovery, load, save
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger
from gecpgm.structure import bethe, junction_tree
from tests.io.test_version_1 import differences, read
from tests.io.test_version_2 import DATA, observe

HERE = Path(__file__).parent
LOOP = nx.cycle_graph(["age", "dose", "job", "smokes"])
CHAIN = [["age", "smokes"], ["age", "dose"], ["dose", "job"]]
MODELS = {
    "auto": ("patients", Auto()),
    "auto-all-pairs": ("three classes", Auto(interactions="all")),
    "auto-dates": ("dates", Auto()),
    "auto-filling": ("complete patients", Auto(discovery.ChowLiu())),
    "auto-from-a-file": ("a european file", Auto()),
    "auto-long": ("a long table", Auto(interactions=[("a", "b", "c")])),
    "auto-monotone": ("patients", Auto(interactions=2, monotonic_cst={"age": -1})),
    "auto-sparse": ("counts", Auto()),
    "auto-wide": ("towns", Auto()),
    "gec": ("patients", GEC(class_weight={"ill": 3})),
    "gec-balanced": ("three classes", GEC(LOOP, approximation="convex_bethe", pooling="balanced")),
    "gec-refined": ("patients", GEC(CHAIN, basis="spline", C=[0.1, 1.0], refine="cv")),
    "gec-smooth": ("towns", GEC("full", basis="smooth", refine=1.0)),
    "gec-sparse": ("counts", GEC(basis="quadratic")),
    "gec-own": ("three classes", GEC(CHAIN, estimator=GaussianNB(), pooling="tempered")),
    "clique-bayes": ("patients", Bayes(numbers="skewed")),
    "clique-bayes-loopy": ("three classes", Bayes(bethe(LOOP))),
    "crf": ("sentences", CRFTagger()),
    "hmm": ("words", HMMTagger()),
    "hmm-floats": ("floats", HMMTagger(structure="full")),
    "hmm-quantities": ("measured words", HMMTagger()),
    "gec-tagger": ("sentences", GECTagger(cv=3)),
    "chow-liu": ("patients", discovery.ChowLiu(n_bootstrap=3, random_state=0)),
    "chordal": ("numbers", discovery.ChordalSearch()),
    "network-search": ("numbers", discovery.NetworkSearch()),
    "interaction-search": ("a long table", discovery.InteractionSearch()),
    "thin": ("numbers", discovery.ThinJunctionTree()),
    "lasso": ("numbers", discovery.GraphicalLasso()),
    "clustering": ("numbers", discovery.FeatureClustering(2)),
    "partitions": ("numbers", discovery.RandomPartitions(2, random_state=0)),
    "unfitted-auto": ("patients", Auto(max_clique_size=2, forbidden_edges=[("age", "job")])),
    "clique-tree": ("patients", junction_tree(LOOP)),
    "factorization": ("patients", bethe(LOOP)),
}
RELEASED = {
    name
    for record in read("observed.json").values()
    for name in record["observed"]["model"].get("fitted", ())
}


def promised(value):
    """Without the fitted attributes that neither a docstring nor an earlier release offers."""
    if not isinstance(value, dict):
        return value
    if "fitted" in value:
        classes = (Auto, Bayes, GEC, CRFTagger, GECTagger, HMMTagger, *vars(discovery).values())
        text = next(c.__doc__ for c in classes if getattr(c, "__name__", "") == value["class"])
        kept = {k: v for k, v in value["fitted"].items() if k in RELEASED or k in text}
        value = {**value, "fitted": kept}
    return {key: promised(item) for key, item in value.items()}


def main():
    lines = []
    with (HERE / "observed.json").open("x", encoding="utf-8") as file:
        for name, (data, model) in sorted(MODELS.items()):
            X, y, asked = DATA[data]()
            if hasattr(model, "fit") and not name.startswith("unfitted"):
                model.fit(X, y)
            save(model, HERE / f"{name}.gec")
            observed = promised(observe(model, X, y, asked))
            loaded = observe(load(HERE / f"{name}.gec"), X, y, asked)
            assert not (changes := list(differences(loaded, observed))), (name, changes)
            rounded = json.loads(
                json.dumps(observed), parse_float=lambda x: float(f"{float(x):.12g}")
            )
            lines.append(f'"{name}": {json.dumps({"data": data, "observed": rounded})}')
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
