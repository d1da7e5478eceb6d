"""Class names and descriptions train, and never measure."""

import json

import blobs
import numpy as np
import pandas as pd
import pytest

import everyclass
from everyclass import InputError
from everyclass.data.descriptions import in_words, read_descriptions
from everyclass.settings import DEFAULT_OPTIONS

WORDS = {
    "card_arrival": "card arrival post letter delivery waiting",
    "ExchangeRate": "exchange rate euro dollar currency convert",
    "lost phone": "lost phone stolen mobile missing thief",
}
QUICK = {"encoder": "tfidf", "text": "text"}


def messages(n_rows, seed=0):
    rng, classes = np.random.default_rng(seed), np.resize(list(WORDS), n_rows)
    filler = ["please", "help", "today", "my", "about", "the", "bank", "why"]
    texts = [" ".join([*rng.choice(WORDS[c].split(), 3), *rng.choice(filler, 3)]) for c in classes]
    return pd.DataFrame({"text": texts, "label": classes})


def labeled(rows, is_labeled):
    return rows.assign(label=rows["label"].where(is_labeled))


def recalls(model):
    new = messages(150, 1)
    return (new["label"] == model.predict(new)).groupby(new["label"]).mean()


def test_a_described_class_needs_no_label_and_gets_no_verdict(tmp_path, run, write):
    rows = messages(240)
    labeled(rows, (rows.index < 60) & (rows["label"] != "lost phone")).to_csv(
        tmp_path / "data.csv", index=False
    )
    write('class,description\nlost phone,"My mobile is lost, or was stolen"\n', "classes.csv")
    flags = "--descriptions classes.csv --encoder tfidf --json --require recall[*]>=0.5"
    record = json.loads(run("fit", "data.csv", "--out", "model", *flags.split()).stdout)
    assert record["requirements"][2]["verdict"] == "cannot tell"
    assert record["pool"]["used"] == 200
    assert record["training"]["labels"] == {"ExchangeRate": 20, "card_arrival": 20, "lost phone": 0}
    assert [own["n"] for own in record["per_class"].values()] == [20, 20, 0]
    assert record["rows"]["labeled"] == 40
    assert any("No row is labeled 'lost phone'" in warning for warning in record["warnings"])
    model = everyclass.load(tmp_path / "model")
    assert recalls(model).min() > 0.8
    overall, own = model.tune(require=["accuracy>=0.3", "recall[ExchangeRate]>=0.3"]).report[
        "requirements"
    ]
    assert "No row is labeled 'lost phone'" in overall["reason"] and own["verdict"] == "met"


def test_descriptions_alone_are_enough():
    model = everyclass.fit(labeled(messages(150), [False] * 150), descriptions=WORDS, **QUICK)
    assert recalls(model).min() > 0.9
    assert model.report["objective"]["value"] is None


@pytest.mark.parametrize(
    "more",
    [{"group": "n"}, {"sample_weight": "n"}, {"split_by_time": "n"}, {"subgroup": "side"}],
    ids=str,
)
def test_descriptions_go_with_other_columns_and_every_way_to_sample(more):
    rows = messages(150).assign(n=np.arange(150) // 2 + 1, side=["a", "b"] * 75)
    known = labeled(rows, (rows.index % 5 < 2) & (rows["label"] != "lost phone"))
    model = everyclass.fit(known, descriptions=WORDS, learner="discriminant", **QUICK, **more)
    assert model.report["per_class"]["lost phone"]["n"] == 0
    assert np.mean(model.predict(rows) == rows["label"]) > 0.8


def test_names_count_only_if_the_labels_bear_them_out():
    rows = messages(120)

    def probabilities(names):
        renamed = rows.assign(label=rows["label"].map(dict(zip(WORDS, names, strict=True))))
        model = everyclass.fit(renamed[:30], learner="discriminant", **QUICK)
        return model.predict_proba(rows)[:, [model.classes.index(name) for name in names]]

    plain = probabilities(["1", "2", "3"])
    assert np.array_equal(probabilities(["dollar", "stolen", "waiting"]), plain)
    assert not np.allclose(probabilities(["arrival", "euro", "phone"]), plain)


def test_a_slip_in_a_name_stops_unless_it_is_listed():
    slips = {"card_arival": "waiting for a card", "LOST PHONE": "stolen mobile"}
    with pytest.raises(InputError, match="Did you mean 'card_arrival'"):
        everyclass.fit(messages(30), descriptions=slips, **QUICK)
    listed = {"classes": [*WORDS, "card_arival"], "learner": "discriminant"}
    model = everyclass.fit(messages(30), descriptions=slips, **listed, **QUICK)
    assert set(model.classes) == {*WORDS, "card_arival"}


def test_names_become_words():
    assert [in_words(name) for name in WORDS] == ["card arrival", "exchange rate", "lost phone"]


@pytest.mark.parametrize(
    "content",
    [
        "class,description\n1,naïve words\nb,more\n",
        "1,naïve words\nb,more\nc,\n",
        "Our classes,\nname,in words\nclass,description\n1,naïve words\nb,more\n",
        "owner,class,description\nme,1,naïve words\nyou,b,more\n",
        "Description;Class\r\nnaïve words;1\r\nmore;b\r\n".encode("utf-8-sig"),
        "label\tdescription\n 1 \tnaïve words\nb\tmore\n".encode("utf-16"),
    ],
)
def test_a_file_as_people_save_it(content, write):
    assert read_descriptions(write(content), DEFAULT_OPTIONS) == (
        ("1", "naïve words"),
        ("b", "more"),
    )


def test_a_frame_and_a_mapping_with_several_texts_for_a_class():
    frame = pd.DataFrame({"class": [1, 1], "description": ["one", "two"]})
    for source in (frame, {1: ["one", "two"]}):
        assert read_descriptions(source, DEFAULT_OPTIONS) == (("1", "one"), ("1", "two"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("a,some,words\nb,more,words\n", "two columns"),
        ("class,description\n", "describes no class"),
        ("class,description\na,words\n,orphan\n", "'orphan' has no class"),
    ],
)
def test_a_bad_file_is_refused(content, message, write):
    with pytest.raises(InputError, match=message):
        read_descriptions(write(content), DEFAULT_OPTIONS)


def test_descriptions_need_texts_and_a_frozen_encoder():
    with pytest.raises(InputError, match="no column is read as text"):
        everyclass.fit(blobs.training(), descriptions={"rare": "seldom seen"})
    with pytest.raises(InputError, match="frozen encoder"):
        everyclass.fit(messages(30), descriptions=WORDS, fine_tune=True)
