"""Figure 4: three pairs of newsgroups, on sparse matrices."""

from collections import Counter

import numpy as np
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.naive_bayes import BernoulliNB, MultinomialNB

from benchmarks import corpora
from benchmarks.thesis.runs import (
    balanced_rows,
    curves,
    mean_accuracy_of_draws,
    randomized,
    repeat,
    tuned,
)

PAIRS = {
    "atheism, christianity": ("alt.atheism", "soc.religion.christian"),
    "hockey, baseball": ("rec.sport.hockey", "rec.sport.baseball"),
    "windows.x, graphics": ("comp.windows.x", "comp.graphics"),
}


def _generated():
    rng, groups = np.random.RandomState(0), np.repeat(list(PAIRS.values()), 40)
    topics = {group: rng.dirichlet(np.ones(80)) for group in np.unique(groups)}
    posts = [
        " ".join(f"w{word}" for word in rng.choice(80, 15, p=topics[group])) for group in groups
    ]
    return np.array(posts, dtype=object), groups, {f"w{word}": word % 3 for word in range(80)}


def _commonest_tags(folder):
    """Without the treebank there are no tags, and the part-of-speech groups are left out."""
    counts = (
        Counter((w.lower(), tag) for s in corpora.treebank(folder, "train") for w, tag in s)
        if folder
        else Counter()
    )
    return dict(pair for pair, _ in reversed(counts.most_common()))


def figure4(arguments):
    posts, groups, tags = (
        _generated()
        if arguments.quick
        else (*corpora.newsgroups(arguments.data), _commonest_tags(arguments.data))
    )

    def one(seed):
        rng = np.random.RandomState(seed)
        for panel, pair in PAIRS.items():
            texts, y = posts[np.isin(groups, pair)], groups[np.isin(groups, pair)]
            for n in (20, 40) if arguments.quick else (30, 100, 300, 1000):
                train = balanced_rows(y, n, rng)
                words = CountVectorizer(binary=True, max_features=3000, stop_words="english").fit(
                    texts[train]
                )
                X, rest = words.transform(texts), np.setdiff1d(np.arange(len(y)), train)
                by_tag = {}
                for j, word in enumerate(words.get_feature_names_out()):
                    by_tag.setdefault(tags.get(word), []).append(j)
                models = {
                    "Bernoulli NB": BernoulliNB(),
                    "multinomial NB": MultinomialNB(),
                    "LR": tuned("full"),
                    **({"PLR, parts of speech": tuned(list(by_tag.values()))} if tags else {}),
                    **{f"{k} random groups": randomized(k, seed) for k in (2, 8)},
                }
                scores = {
                    name: m.fit(X[train], y[train]).score(X[rest], y[rest])
                    for name, m in models.items()
                }
                for name in ("2 random groups", "8 random groups"):
                    scores[f"{name}, mean of accuracies"] = mean_accuracy_of_draws(
                        models[name], X[rest], y[rest]
                    )
                yield from (
                    {"panel": panel, "model": name, "rows": n, "score": s}
                    for name, s in scores.items()
                )

    curves(arguments, "figure4", repeat(arguments, "figure4", one), columns=3)
