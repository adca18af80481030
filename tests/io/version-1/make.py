"""How the files that `observed.json` records were made. It needs release 0.1.0: see README.md."""

import json
import runpy
from pathlib import Path
from types import SimpleNamespace

import networkx as nx
from pgmpy.causal_discovery import HillClimbSearch
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold
from sklearn.naive_bayes import GaussianNB
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVC

from gecpgm import AutoGECClassifier as Auto
from gecpgm import CliqueBayesClassifier as Bayes
from gecpgm import GECClassifier as GEC
from gecpgm import load, save
from gecpgm.discovery import ChowLiu, FeatureClustering, GraphicalLasso, ThinJunctionTree
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger

HERE = Path(__file__).parent
LOOP = nx.cycle_graph(["age", "dose", "job", "smokes"])
CHAIN = [["age", "smokes"], ["age", "dose"], ["dose", "job"]]


def on_raw_columns(region):
    if "job" not in region:
        return make_pipeline(SimpleImputer(), LogisticRegression())
    words = make_column_transformer((OneHotEncoder(handle_unknown="ignore"), ["job"]))
    return make_pipeline(words, LogisticRegression())


def models():
    """For each file: its data, and the model to fit."""
    search = HillClimbSearch(scoring_method="bic-d", show_progress=False)
    bagged = ChowLiu(n_bootstrap=3, random_state=0)
    stacked = GEC(LOOP, approximation="bethe", pooling="stacked", C=[0.1, 1.0], cv=KFold(3))
    raw = GEC([["age", "dose", "smokes"], ["job"]], estimator=on_raw_columns, encode=False)
    found = {
        "own-encoded": ("three classes", GEC(CHAIN, estimator=GaussianNB(), pooling="tempered")),
        "own-calibrated": ("patients", GEC(CHAIN[::2], estimator=LinearSVC(dual=False))),
        "own-raw": ("complete patients", raw),
        "own-sparse": ("counts", GEC([range(5), range(4, 8)], estimator=LogisticRegression())),
        "gec-class-weight": ("patients", GEC(CHAIN, class_weight={"ill": 3})),
        "gec-stacked": ("three classes", stacked),
        "gec-refine-cv": ("patients", GEC(CHAIN, basis="quadratic", refine="cv", standardize=True)),
        "gec-refine-classes": ("three classes", GEC(CHAIN, refine=1.0, class_weight="balanced")),
        "gec-spline": ("three classes", GEC(CHAIN, basis="spline", pooling="tempered")),
        "gec-sparse-quadratic": ("counts", GEC(basis="quadratic", refine=1.0)),
        "gec-bootstrap": ("patients", GEC(bagged)),
        "gec-clustering": ("numbers", GEC(FeatureClustering(2))),
        "gec-lasso": ("numbers", GEC(GraphicalLasso())),
        "gec-foreign-learner": ("flags", GEC(search)),
        "auto-class-weight": ("patients", Auto(class_weight={"ill": 3})),
        "auto-structure": ("complete patients", Auto(LOOP)),
        "auto-bootstrap": ("patients", Auto(bagged)),
        "auto-foreign-learner": ("flags", Auto(search)),
        "clique-bayes-bootstrap": ("patients", Bayes(bagged)),
        "clique-bayes-tied": ("numbers", Bayes(ThinJunctionTree(3), covariance="tied")),
        "hmm-floats": ("floats", HMMTagger(structure="full")),
        "hmm-symbols": ("symbols", HMMTagger()),
        "hmm-words": ("words", HMMTagger(decoder="marginal")),
        "crf-arrays": ("floats", CRFTagger()),
        "gec-tagger-arrays": ("floats", GECTagger([[0, 1], [1, 2]], basis="quadratic", cv=3)),
        "unfitted-gec": ("patients", GEC(bagged, C=[0.1, 1.0], cv=KFold(3), standardize=True)),
        "unfitted-auto": ("patients", Auto(LOOP, random_state=1)),
        "unfitted-clique-bayes": ("patients", Bayes(CHAIN, alpha=0.5)),
        "unfitted-crf": ("floats", CRFTagger(2.0)),
    }
    cases = {
        "missing": "patients",
        "classes": "three classes",
        "sparse": "counts",
        "dates": "dates",
        "wide": "towns",
    }
    for case, data in cases.items():
        for prefix, kind in (("gec", GEC), ("auto", Auto), ("clique-bayes", Bayes)):
            found[f"{prefix}-{case}"] = (data, kind())
    return found


def main():
    tests = SimpleNamespace(**runpy.run_path(str(HERE.parent / "test_version_1.py")))
    data_of = {
        name: "sentences" if name in ("crf", "hmm", "gec-tagger") else "first patients"
        for name in tests.read("expected.json")["outputs"]
    }
    for name, (data, model) in models().items():
        data_of[name] = data
        if (HERE / f"{name}.gec").exists():
            continue
        X, y, asked = tests.DATA[data]()
        if not name.startswith("unfitted"):
            model.fit(X, y)
        save(model, HERE / f"{name}.gec")
        before, after = (tests.observe(m, asked) for m in (model, load(HERE / f"{name}.gec")))
        for difference in tests.differences(after, before):
            print(f"Saving changed {name}{difference[:150]}")
    lines = []
    for name, data in sorted(data_of.items()):
        observed = tests.observe(load(HERE / f"{name}.gec"), tests.DATA[data]()[2])
        rounded = json.loads(json.dumps(observed), parse_float=lambda x: float(f"{float(x):.12g}"))
        lines.append(f'"{name}": {json.dumps({"data": data, "observed": rounded})}')
    with (HERE / "observed.json").open("x", encoding="utf-8") as file:
        file.write("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
