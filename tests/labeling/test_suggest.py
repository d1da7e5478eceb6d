import io

import blobs
import numpy as np
import pandas as pd
import pytest

import everyclass
from everyclass.cli import app
from everyclass.labeling import Candidates, Needs, choose

QUICK = {"method": "posthoc", "learner": "linear"}


def candidates(probabilities):
    rows = np.arange(len(probabilities))
    return Candidates(rows, rows, np.full(len(rows), -1), 0 * rows, np.array(probabilities))


def needs(labels):
    return Needs(np.ones(3), np.full((1, 3), 0.5), np.array([labels], dtype=float))


@pytest.fixture(scope="module")
def labeled():
    return blobs.training(unlabeled=(0, 0, 0))


@pytest.fixture(scope="module")
def model(labeled):
    return everyclass.fit(labeled, **QUICK)


@pytest.fixture(scope="module")
def pool():
    return blobs.fresh((2419, 484, 97))


def test_doubtful_rows_of_the_rare_class_come_before_sure_ones_and_other_classes():
    rows = candidates([[1, 0, 0], [0.5, 0.5, 0], [0.01, 0, 0.99], [0.4, 0, 0.6]])
    assert choose([rows], needs([100, 100, 5]), 4).positions.tolist() == [3, 2, 1, 0]


def test_classes_in_equal_need_share_the_picks():
    rows = candidates([[0.5, 0.5, 0]] * 10 + [[0.55, 0, 0.45]] * 10)
    assert (choose([rows], needs([100, 5, 5]), 6).positions >= 10).sum() == 3


def test_batches_change_nothing():
    rows = candidates(np.random.default_rng(0).dirichlet([3, 1, 0.2], 900))
    batches = map(rows.take, np.array_split(np.arange(900), 7))
    whole, streamed = (choose(b, needs([50, 9, 6]), 20).positions for b in ([rows], batches))
    assert whole.tolist() == streamed.tolist()


def test_the_goal_decides_which_class_is_sought(model, labeled, pool):
    def found(model, name):
        return (pool["label"][model.suggest(pool[["a", "b"]], 60)] == name).sum()

    assert found(model, "rare") >= 15  # a random 60 hold 2
    for goal in (
        {"objective": "f1[mid]"},
        {"objective": "accuracy", "require": "recall[mid]>=0.9"},
    ):
        assert found(everyclass.fit(labeled, **goal, **QUICK), "mid") >= 20 > found(model, "mid")


def test_the_subgroup_with_few_labels_is_sought(labeled, pool):
    def with_site(frame, south):
        return frame.assign(site=np.where(np.arange(len(frame)) % south, "north", "south"))

    goal = {"objective": "min-subgroup-recall", "subgroup": "site"}
    model = everyclass.fit(with_site(blobs.fresh((150, 150, 150)), 15), **goal, **QUICK)
    pool = with_site(pool[["a", "b"]], 2)
    assert set(pool["site"][model.suggest(pool, 20)]) == {"south"}


def test_labeled_rows_and_copies_are_skipped(model, pool, caplog):
    few = pool[:6].assign(label=["mid", None, "new class", None, " ", None])
    assert sorted(model.suggest(pd.concat([few, few]), 10)) == [1, 3, 4, 5]
    assert "only 4 distinct" in caplog.text


def test_labels_under_another_name_are_skipped_too(model, pool):
    few = pool[:3].drop(columns="label").assign(truth=["mid", None, "rare"])
    assert model.suggest(few, 3, label="truth").tolist() == [1]


def test_bad_input_is_refused(model, pool):
    for data, count, cause in [
        (pool, 5, "no readable row without a label"),
        (pool[["a", "b"]], 0, "1 or more"),
        (pool[["a"]], 5, "lacks the column 'b'"),
        ("-", 5, "is a pipe"),
    ]:
        with pytest.raises(everyclass.InputError, match=cause):
            model.suggest(data, count)


def test_the_command_writes_the_pools_own_cells(model, pool, run, tmp_path):
    model.save(tmp_path / "model")
    table = pd.concat([pool[["a", "b"]]] * 30, ignore_index=True)  # more than one chunk
    table = (table + np.linspace(0, 0.01, len(table))[:, None]).round(4)
    table["id"] = [f"{number:07}" for number in table.index]
    table.to_csv(tmp_path / "pool.csv", index=False)
    done = run("suggest", "model", "pool.csv", "-n", "25")
    written = pd.read_csv(io.StringIO(done.stdout), dtype={"id": str})
    assert "no random sample" in done.stderr and written["label"].isna().all()
    assert (written["row"] - 1).tolist() == model.suggest(table, 25).tolist()
    chosen = table.loc[written["row"] - 1].reset_index(drop=True)
    pd.testing.assert_frame_equal(written[["a", "b", "id"]], chosen)
    assert written["prediction"].tolist() == model.predict(chosen).tolist()
    with pytest.raises(everyclass.InputError, match="would overwrite the input"):
        app(
            [
                "suggest",
                f"{tmp_path}/model",
                f"{tmp_path}/pool.csv",
                "--out",
                f"{tmp_path}/pool.csv",
            ]
        )


def test_a_folder_of_texts_gives_its_loose_files(tmp_path):
    def texts(word):
        return [f"the {word} was seen by the {other} today" for other in "abcdefghijkl"]

    frame = pd.DataFrame({"text": texts("cat") + texts("dog"), "label": ["c"] * 12 + ["d"] * 12})
    everyclass.fit(frame, text="text", encoder="tfidf", **QUICK).save(tmp_path / "model")
    (tmp_path / "pool/c").mkdir(parents=True)
    for name, text in {"c/labeled": "dog cat", "sure": "the cat", "unsure": "cat dog"}.items():
        (tmp_path / f"pool/{name}.txt").write_text(text)
    paths = [str(tmp_path / name) for name in ("model", "pool", "next.csv")]
    app(["suggest", *paths[:2], "--out", paths[2]], standalone_mode=False)
    assert pd.read_csv(paths[2])["file"].tolist() == ["unsure.txt", "sure.txt"]
