import json

import numpy as np
import pandas as pd
import pytest
import shapes
from numpy.testing import assert_allclose, assert_array_equal
from reading import read_training
from sklearn.feature_extraction.text import TfidfVectorizer

import everyclass
from everyclass.data.plan import Plan
from everyclass.data.scoring import read_batches
from everyclass.errors import InputError
from everyclass.modalities.text.tfidf import Tfidf, terms_of

TEXTS = [
    f"{who} {what} on {day}"
    for what in ("paid the invoice twice", "lost a parcel in the post")
    for who in ("we", "they", "Ann")
    for day in ("Monday", "Friday", "Sunday")
]
FRAME = pd.DataFrame({"text": TEXTS, "label": ["billing"] * 9 + ["shipping"] * 9})


def test_terms_in_several_scripts():
    assert terms_of("Größe, OK") == ["grösse", "ok", "grösse ok"]
    assert terms_of("荷物 a") == ["荷", "物", "a", "荷 物", "物 a"]
    assert terms_of("हिन्दी") == ["हिन्दी"]


def test_similarities_are_those_of_plain_tfidf_while_the_rank_suffices():
    plain = TfidfVectorizer(analyzer=terms_of, sublinear_tf=True).fit_transform(TEXTS).toarray()
    vectors = Tfidf.fit(TEXTS).embed([*TEXTS, "", "unheard-of"])
    assert_allclose(vectors[:-2] @ vectors[:-2].T, plain @ plain.T, atol=0.01)
    assert not vectors[-2:].any()


def test_a_term_is_kept_only_if_different_texts_share_it():
    private = ["Quill paid", "quill  paid", *(f"card 4929 {n}" for n in "abc")]
    terms = Tfidf.fit([*TEXTS, *private]).terms
    assert {"card", "paid"} <= set(terms)
    assert not [term for term in terms if "4929" in term or "quill" in term]
    assert Tfidf.fit(["alpha", "beta"]) is None


def test_the_command_stores_it_whole_in_the_model(tmp_path, run, cache_folder):
    FRAME.rename(columns={"text": "x"}).to_json(tmp_path / "t.jsonl", orient="records", lines=True)
    flags = ["--text", "x", "--encoder", "tfidf", "--learner", "linear"]
    result = run("fit", "t.jsonl", "--out", "model", *flags)
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Read 1 text column: 'x'.") == 1
    model = everyclass.load(tmp_path / "model")
    assert model.predict(["an invoice paid", "parcel lost"]).tolist() == ["billing", "shipping"]
    assert not cache_folder.exists()


def test_rows_are_embedded_alike_alone_and_after_storing():
    plan, data = read_training(FRAME, unlabeled=["a zebra was here", "one zebra"], encoder="tfidf")
    stored = Plan.from_json(json.loads(json.dumps(plan.to_json())))
    assert_array_equal(next(read_batches(TEXTS[4:5], stored)).rows.inputs, data.inputs[4:5])
    assert "zebra" in stored.columns[0].terms.split("\n")
    assert_allclose(np.linalg.norm(data.inputs, axis=1), 1, atol=1e-6)


@pytest.mark.parametrize(
    "damage", [{"width": 3}, {"width": -1}, {"terms": "a"}, {"weights": ""}, {"directions": "é"}]
)
def test_a_damaged_one_is_refused(damage):
    stored = read_training(FRAME, encoder="tfidf")[0].to_json()
    stored["columns"][0] |= damage
    with pytest.raises(InputError, match="damaged"):
        Plan.from_json(stored)


def test_a_column_without_words_is_refused():
    with pytest.raises(InputError, match="holds no words"):
        read_training(FRAME.assign(text="..."), text="text", encoder="tfidf")


def test_a_few_texts_with_plain_keywords_are_learnt_and_their_pool_is_kept():
    model = everyclass.fit(shapes.texts((30, 20), (30, 20)), encoder="tfidf")
    assert model.report["pool"]["foreign"] == 0
    assert model.evaluate(shapes.texts((50, 50), (0, 0), seed=1))["objective"]["value"] >= 0.95
