"""Taggers read the same tokens alike, however they arrive."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from gecpgm.io import load, save
from gecpgm.sequence import CRFTagger, GECTagger, HMMTagger

each_tagger = pytest.mark.parametrize("tagger", [CRFTagger, GECTagger, HMMTagger])
RNG = np.random.default_rng(0)
TAGS = RNG.integers(2, size=(30, 8))
SIGNAL = 5 * TAGS + RNG.normal(size=TAGS.shape)


def dicts(values, spell=float):
    return [[{"x": spell(value), "w": "a"} for value in row] for row in values]


def reopened(model, folder):
    save(model, folder / "model.gec")
    return load(folder / "model.gec")


@pytest.mark.slow
@each_tagger
def test_columns_are_matched_by_name(tagger, tmp_path):
    frames = [pd.DataFrame({"x": row, "noise": np.sin(np.arange(8))}) for row in SIGNAL]
    model = reopened(tagger().fit(frames, TAGS), tmp_path)
    for frame in (pd.DataFrame, pl.DataFrame):
        turned = [frame(each[["noise", "x"]].to_dict("list")) for each in frames]
        assert model.score(turned, TAGS) > 0.95
    with pytest.raises(ValueError, match="'z'"):
        model.predict([frames[0].rename(columns={"x": "z"})])


@each_tagger
@pytest.mark.parametrize("tokens", [["a", "b"], [["w=a"], ["w=b"]]])
def test_another_form_of_token_is_refused(tagger, tokens):
    with pytest.raises(ValueError, match="training had dicts"):
        tagger().fit(dicts(TAGS), TAGS).predict([tokens])


@each_tagger
@pytest.mark.parametrize("spellings", [(str, int), (int, str)])
def test_codes_match_as_text_and_as_numbers(tagger, spellings):
    model = tagger().fit(dicts(TAGS + 3, spellings[0]), TAGS)
    assert model.score(dicts(TAGS + 3, spellings[1]), TAGS) == 1


@pytest.mark.parametrize("tagger", [CRFTagger, HMMTagger])
@pytest.mark.parametrize(("shift", "unit"), [(0, 1), (900, 1), (1.7e9, 1), (1.7e9, 1e6), (0, 1e-9)])
def test_floats_are_numbers_at_any_scale(tagger, shift, unit, tmp_path):
    tokens = dicts(shift + unit * SIGNAL)
    model = reopened(tagger().fit(tokens[:20], TAGS[:20]), tmp_path)
    assert model.score(tokens[20:], TAGS[20:]) > 0.95
