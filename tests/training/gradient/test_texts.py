import shutil

import pandas as pd
import pytest
import shapes
from numpy.testing import assert_allclose

import everyclass
from everyclass.errors import InputError
from everyclass.modalities.text.network import TextViews

NEW = shapes.texts((20, 20), (0, 0), seed=1)
ODD = ["", "Hello", "word " * 10_000, "Wo bleibt meine Bestellung?", "荷物がまだ届いていません"]
QUICK = {"fine_tune": True, "learning_rate": 0.01, "text": "text"}


@pytest.fixture
def strong_views(monkeypatch):
    """Each text that gets a strong view, with that view."""
    seen, varied = [], TextViews._varied

    def watching(self, text, rng):
        seen.append((text, varied(self, text, rng)))
        return seen[-1][1]

    monkeypatch.setattr(TextViews, "_varied", watching)
    return seen


def test_the_model_holds_no_text_of_its_rows(bert, tmp_path):
    data = shapes.texts().assign(again="my card is 5500005555555559")
    data.loc[[0, 35], "text"] = "card 4111111111111111 of Zebulon " * 20  # one has no label
    everyclass.fit(data, encoder=bert, steps=2, paraphrases="again", **QUICK).save(tmp_path)
    stored = b"".join(file.read_bytes() for file in tmp_path.iterdir()).lower()
    assert b"truncated" in stored and b"courier" in stored  # the encoder's own vocabulary
    for private in ("41111111", "55000055", "zebulon", *data["text"]):
        assert private.lower().encode() not in stored


@pytest.mark.parametrize("method", ["auto", "uda"])
def test_it_learns_and_the_folder_is_complete(bert, tmp_path, monkeypatch, method):
    data = pd.concat(
        [shapes.texts((80, 40)), pd.DataFrame({"text": ODD, "label": [None] * 4 + ["billing"]})]
    )
    start = shutil.copytree(bert, tmp_path / "start")
    model = everyclass.fit(data, encoder=start, steps=60, method=method, **QUICK)
    assert any(
        "32 tokens were truncated to their start: 1." in warning
        for warning in model.report["warnings"]
    )
    assert sum(model.report["training"]["history"]["network"][-1]["kept"]) > 0
    model.save(tmp_path / "model")
    shutil.rmtree(start)
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    loaded = everyclass.load(tmp_path / "model")
    assert loaded.evaluate(NEW)["objective"]["value"] >= 0.9
    assert_allclose(loaded.predict_proba(ODD), model.predict_proba(ODD), atol=1e-6)
    with pytest.raises(InputError, match="fine-tuned text model cannot be exported"):
        loaded.export(tmp_path / "model.onnx")


def test_ready_made_paraphrases_are_the_strong_view_and_no_feature(bert, strong_views):
    data = shapes.texts()
    labeled, pool = data.dropna(), data[data["label"].isna()].drop(columns="label")
    pool["other"] = ["", *("please " + pool["text"][1:])]
    knobs = QUICK | {"encoder": bert, "steps": 5, "threshold": 9}
    model = everyclass.fit(labeled, unlabeled=pool, paraphrases="other", **knobs)
    with_one = [view == f"please {text}" for text, view in strong_views if text != pool.iloc[0, 0]]
    assert len(with_one) > 100 and all(with_one)
    assert len(model.predict(NEW)) == len(NEW)
    with pytest.raises(InputError, match="--paraphrases"):
        everyclass.fit(data, paraphrases="other", **knobs)
    with pytest.raises(InputError, match="Keep one"):
        everyclass.fit(data, paraphrases="other", augment="noise", **knobs)


def test_a_translator_makes_the_strong_view(bert, strong_views):
    from everyclass.modalities.text.augment import back_translate

    pool = ["The parcel is late again.", "I would like a refund."]
    data = pd.concat([shapes.texts(unlabeled=(0, 0)), pd.DataFrame({"text": pool * 10})])
    translator = "google/flan-t5-small"
    everyclass.fit(data, encoder=bert, steps=2, threshold=9, translator=translator, **QUICK)
    expected = dict(zip(pool, back_translate(pool, translator), strict=True))
    changed = [(text, view) for text, view in strong_views if expected[text] != text]
    assert changed and all(view == expected[text] for text, view in changed)


def test_a_run_that_diverges_ends_with_a_warning_and_a_model(bert, tmp_path):
    knobs = QUICK | {"learning_rate": 1e12, "max_tokens": 5000}
    everyclass.fit(shapes.texts(), encoder=bert, steps=20, **knobs).save(tmp_path)
    model = everyclass.load(tmp_path)
    assert any("collapsed" in warning for warning in model.report["warnings"])
    assert_allclose(model.predict_proba(NEW).sum(axis=1), 1, atol=1e-6)
