"""The taggers beside CRFsuite, and the generative twin beside pgmpy and pyAgrum."""

import tempfile
import time
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from benchmarks import corpora
from benchmarks.measuring import main, seconds, show
from gecpgm import CliqueBayesClassifier
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger
from gecpgm.structure import kikuchi, patches

WINDOWS = [
    *(("w", i) for i in [(-2,), (-1,), (0,), (1,), (2,), (-1, 0), (0, 1)]),
    *(("pos", tuple(range(i, i + n))) for n in (1, 2, 3) for i in range(-2, 4 - n)),
]


class CRFsuite:
    """python-crfsuite with its defaults: L-BFGS and c2 = 1."""

    def fit(self, sequences, labels):
        import pycrfsuite

        trainer, self.tagger = pycrfsuite.Trainer(verbose=False), pycrfsuite.Tagger()
        for sequence, own in zip(sequences, labels):
            trainer.append(sequence, own)
        with tempfile.TemporaryDirectory() as folder:
            trainer.train(path := str(Path(folder, "model")))
            self.tagger.open(path)
        return self

    def predict(self, sequences):
        return [self.tagger.tag(sequence) for sequence in sequences]


def _run(tagger, train, labels, test):
    start = time.perf_counter()
    tagger.fit(train, labels)
    return time.perf_counter() - start, tagger.predict(test)


def _error(predicted, truth):
    return np.mean(np.concatenate(predicted) != np.concatenate(truth))


def ocr(arguments):
    words, letters, folds = corpora.letters(arguments.data)
    letters = [[str(letter) for letter in word] for word in letters]
    named = [
        [[f"p{j}" for j in np.flatnonzero(image)] + ["bias"] for image in word] for word in words
    ]
    regions = kikuchi(patches((16, 8), 4, 2))
    taggers = {
        "CRFsuite": (CRFsuite(), named),
        "HMMTagger": (HMMTagger(), words),
        "CRFTagger": (CRFTagger(), words),
        "GECTagger, quadratic patches": (GECTagger(regions, basis="quadratic"), words),
    }
    train, test, rows = np.flatnonzero(folds == 0), np.flatnonzero(folds != 0), []
    CRFTagger().fit(words[:10], letters[:10])  # compiles the kernels, if they are not cached
    for name, (tagger, X) in taggers.items():
        took, predicted = _run(
            tagger, [X[i] for i in train], [letters[i] for i in train], [X[i] for i in test]
        )
        rows.append(
            {
                "tagger": name,
                "error": _error(predicted, [letters[i] for i in test]),
                "fit seconds": took,
            }
        )
    show("OCR letters, trained on fold 0", rows)


def _window_features(sentence):
    for t in range(len(sentence)):
        token = ["__BOS__"] * (t == 0) + ["__EOS__"] * (t == len(sentence) - 1)
        for field, offsets in WINDOWS:
            if t + offsets[0] >= 0 and t + offsets[-1] < len(sentence):
                values = "|".join(sentence[t + i][field == "pos"] for i in offsets)
                token.append(f"{field}{list(offsets)}={values}")
        yield token


def _spans(sentences):
    """Chunks, by the rules of the CoNLL-2000 evaluation."""
    found = set()
    for s, tags in enumerate(sentences):
        start = None
        for t, tag in enumerate([*tags, "O"]):
            if start is not None and tag != f"I{tags[start][1:]}":
                found.add((s, start, t, tags[start][2:]))
                start = None
            if start is None and tag != "O":
                start = t
    return found


def chunking(arguments):
    parts = [corpora.chunks(arguments.data, part) for part in ("train", "test")]
    train, test = ([list(_window_features(s)) for s in part] for part in parts)
    labels, truth = ([[token[2] for token in s] for s in part] for part in parts)
    CRFTagger().fit(train[:10], labels[:10])  # compiles the kernels, if they are not cached
    rows = []
    for name, tagger in {"CRFTagger": CRFTagger(), "CRFsuite": CRFsuite()}.items():
        took, predicted = _run(tagger, train, labels, test)
        found, true = _spans(predicted), _spans(truth)
        rows.append(
            {
                "tagger": name,
                "F1": 200 * len(found & true) / (len(found) + len(true)),
                "fit seconds": took,
            }
        )
    for row in rows:
        row["times faster than CRFsuite"] = rows[-1]["fit seconds"] / row["fit seconds"]
    show("CoNLL-2000 chunking", rows)


def _word_features(sentence):
    words = ["<s>", *(word.lower() for word, _ in sentence), "</s>"]
    for t, (word, _) in enumerate(sentence, start=1):
        shape = (
            "digit"
            if word[0].isdigit()
            else "upper"
            if word[0].isupper()
            else "lower"
            if word[0].isalpha()
            else "mark"
        )
        yield {
            "word": words[t],
            "end2": words[t][-2:],
            "end3": words[t][-3:],
            "shape": shape,
            "before": words[t - 1],
            "after": words[t + 1],
        }


def tagging(arguments):
    parts = [corpora.treebank(arguments.data, part) for part in ("train", "test")]
    train, test = ([list(_word_features(s)) for s in part] for part in parts)
    labels, truth = ([[tag for _, tag in s] for s in part] for part in parts)
    groups = [["word", "end2", "end3", "shape"], ["before", "after"]]
    taggers = {
        "HMMTagger": HMMTagger(),
        "CRFTagger": CRFTagger(),
        "GECTagger": GECTagger(groups),
        "CRFsuite": CRFsuite(),
    }
    order, curves = np.random.RandomState(0).permutation(len(train)), {}
    for size in (30, 100, 300, 1000, 3000, len(train)):
        some = [train[i] for i in order[:size]], [labels[i] for i in order[:size]]
        curves[size] = {
            name: 1 - _error(_run(tagger, *some, test)[1], truth)
            for name, tagger in taggers.items()
        }
    table = pd.DataFrame(curves).T
    ax = plt.subplots(figsize=(6.5, 4), layout="constrained")[1]
    table.plot(ax=ax, logx=True, marker="o", xlabel="training sentences", ylabel="accuracy")
    ax.figure.savefig(arguments.output / "tagging.png", dpi=90)
    show("Parts of speech on UD English EWT", table)


def tan(_arguments):
    from pyagrum.skbn import createBNClassifier

    rng = np.random.RandomState(0)
    y = pd.Series(rng.randint(2, size=12_000), name="y")
    steps = rng.uniform(size=(len(y), 100)) < 0.2 + 0.1 * y.to_numpy()[:, None]
    X = pd.DataFrame(steps.cumsum(axis=1) % 2).add_prefix("x")
    ours = CliqueBayesClassifier().fit(X[:2000], y[:2000])
    network, agrum = ours.to_pgmpy(), createBNClassifier(learningMethod="TAN", prior="Smoothing")
    agrum.fit(X[:2000], y[:2000])
    rows = []
    for name, predict, n_rows in (
        ("pgmpy", network.predict_probability, 1000),
        ("pyAgrum", agrum.predict_proba, 10_000),
    ):
        test = X[-n_rows:]
        mine, theirs = (
            seconds(lambda f=f, test=test: f(test), within=5) for f in (ours.predict_proba, predict)
        )
        rows.append(
            {"peer": name, "rows": n_rows, "ours": mine, "theirs": theirs, "ratio": theirs / mine}
        )
    show("TAN prediction on 100 columns, in seconds", rows)


if __name__ == "__main__":
    main(__doc__, [ocr, chunking, tagging, tan])
