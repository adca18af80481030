"""Public data, from the user's folder or else from scikit-learn's fetchers."""

import gzip
import json
import re

import numpy as np
from sklearn.datasets import fetch_20newsgroups, fetch_openml

from benchmarks.measuring import data_file

VIEWS = {
    "fou": "fourier",
    "fac": "factors",
    "kar": "karhunen",
    "pix": "pixel",
    "zer": "zernike",
    "mor": "morphological",
}


def mnist(folder):
    """Training images from 0 to 1, their digits, and the same for testing."""
    if folder:
        file = np.load(data_file(folder, "mnist.npz"))
        return file["X_train"] / 255, file["y_train"], file["X_test"] / 255, file["y_test"]
    X, y = fetch_openml("mnist_784", version=1, as_frame=False, return_X_y=True)
    return X[:60_000] / 255, y[:60_000].astype(int), X[60_000:] / 255, y[60_000:].astype(int)


def newsgroups(folder):
    """Posts without quotes or signatures, and their groups."""
    if not folder:
        posts = fetch_20newsgroups(subset="all", remove=("headers", "footers", "quotes"))
        return np.array(posts.data, dtype=object), np.array(posts.target_names)[posts.target]
    with gzip.open(data_file(folder, "newsgroups.jsonl.gz"), "rt", encoding="utf-8") as file:
        posts = [json.loads(line) for line in file]
    return np.array([_body(p["text"]) for p in posts], dtype=object), np.array(
        [p["group"] for p in posts]
    )


def _body(text):
    text = re.split(r"\n-+ *\n", re.sub("<EMAIL>|<PHONE>", "", text))[0]
    quoted = re.compile(r"^\s*[>|:]|writes:|wrote:|^In article")
    return "\n".join(line for line in text.splitlines() if not quoted.search(line))


def views(folder):
    """The six views of the Multiple Features digits, and the digits."""
    if folder:
        file = np.load(data_file(folder, "mfeat.npz"))
        return {name: file[name].astype(float) for name in VIEWS}, file["y"]
    sets = {
        k: fetch_openml(f"mfeat-{v}", version=1, as_frame=False, return_X_y=True)
        for k, v in VIEWS.items()
    }
    return {name: X.astype(float) for name, (X, _) in sets.items()}, sets["fou"][1].astype(int) - 1


def _sentences(path):
    with gzip.open(path, "rt", encoding="utf-8") as file:
        return [block.splitlines() for block in file.read().strip().split("\n\n")]


def treebank(folder, part):
    """Sentences of (word, universal tag)."""
    blocks = _sentences(data_file(folder, f"ud_ewt/en_ewt-ud-{part}.conllu.gz"))
    rows = ([line.split("\t") for line in block] for block in blocks)
    return [[(row[1], row[3]) for row in block if row[0].isdigit()] for block in rows]


def chunks(folder, part):
    """Sentences of (word, part of speech, chunk tag)."""
    return [
        [line.split() for line in block]
        for block in _sentences(data_file(folder, f"conll2000/{part}.txt.gz"))
    ]


def letters(folder):
    """Words as arrays of 16x8 pixels, their letters, and each word's fold."""
    file = np.load(data_file(folder, "ocr_letters.npz"))
    starts = np.flatnonzero(np.diff(file["word_id"], prepend=-1))
    return np.split(file["X"], starts[1:]), np.split(file["y"], starts[1:]), file["fold"][starts]


def bayesian_network(folder, name):
    from pgmpy.readwrite import BIFReader

    with gzip.open(data_file(folder, f"networks/{name}.bif.gz"), "rt") as file:
        return BIFReader(string=file.read()).get_model()


def simulate(network, n_rows, seed=0):
    rows = network.simulate(n_rows, seed=seed, show_progress=False).astype(str)
    return rows[sorted(rows.columns)]
