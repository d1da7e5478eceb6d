import blobs
import numpy as np
import pandas as pd
import pytest
import shapes

import everyclass


@pytest.mark.parametrize(
    "asked",
    [
        {},
        {"learner": "network", "steps": 150},
        {"val": blobs.fresh((60, 60, 60)).assign(noise=0.5, shop="x")},
    ],
)
def test_each_class_rests_on_the_column_that_sets_it_apart(asked):
    frame, rng = (
        blobs.training(labeled=(150, 80, 40), unlabeled=(0, 0, 0)),
        np.random.default_rng(0),
    )
    frame = frame.assign(noise=rng.random(len(frame)), shop=rng.choice(list("xyz"), len(frame)))
    importance = everyclass.fit(frame, **asked).report["importance"]
    assert [max(importance[name], key=importance[name].get) for name in ("mid", "rare")] == [
        "a",
        "b",
    ]
    assert importance["mid"]["a"] > 0.2
    assert max(abs(own[name]) for own in importance.values() for name in ("noise", "shop")) < 0.06


def test_what_trees_learn_by_heart_is_not_important():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.standard_normal((400, 2)), columns=["a", "noise"])
    frame["label"] = frame["a"] + rng.standard_normal(400) > 0
    importance = everyclass.fit(frame, learner="forest").report["importance"]
    assert all(own["a"] > 0.05 and own["noise"] < 0.05 for own in importance.values())


def test_texts_get_typical_rows_by_their_place_in_the_file(tmp_path):
    frame = shapes.texts((30, 30), (20, 20)).sample(frac=1, random_state=0)[["text", "label"]]
    header, rest = frame.to_csv(index=False).split("\n", 1)
    (tmp_path / "texts.csv").write_text(f"{header}\na,ragged,row\n{rest}")
    record = everyclass.fit(tmp_path / "texts.csv", text="text", encoder="tfidf").report
    assert "importance" not in record
    for name, numbers in record["typical"].items():
        assert list(frame["label"].iloc[np.array(numbers) - 2]) == [name] * 5
