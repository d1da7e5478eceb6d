"""A standalone model answers as its original does, without torch and the encoder's files."""

import json
import pickle
import shutil
import subprocess
import sys

import blobs
import pandas as pd
import pytest
import shapes
from numpy.testing import assert_allclose

import everyclass
from everyclass.errors import InputError
from everyclass.modalities.text.carried import OnnxText
from everyclass.model import standalone

# The command, where only the base installation can be imported.
BASE = """
import sys
extras = "torch transformers sentence_transformers huggingface_hub onnxscript"
sys.modules.update(dict.fromkeys(extras.split()))
from everyclass.cli import main
main()
"""
LONG = "the invoice is wrong " * 9 + "courier late " * 20  # of three windows
QUICK = {"learner": "linear", "method": "csl"}


@pytest.fixture(autouse=True)
def exact(monkeypatch):
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")


@pytest.fixture
def base(tmp_path):
    def command(*arguments):
        line = [sys.executable, "-c", BASE, *arguments]
        return subprocess.run(line, cwd=tmp_path, capture_output=True, text=True)

    return command


def new_texts():
    rows = shapes.texts((6, 6), (0, 0), seed=1)
    rows.loc[:2, "text"] = ["", LONG, "荷物"]
    return rows


@pytest.mark.parametrize("kind", ["frozen", "static", "fine-tuned"])
def test_texts(kind, tmp_path, base):
    folder, rows = shapes.tiny_bert(tmp_path / "encoder"), new_texts()
    settings = {
        "frozen": QUICK | {"encoder": folder},
        "static": QUICK | {"encoder": f"static:{folder}"},
        "fine-tuned": {"encoder": folder, "fine_tune": True, "steps": 20, "learning_rate": 0.01},
    }
    model = everyclass.fit(shapes.texts(), **settings[kind])
    model.export(tmp_path / "alone", standalone=True)
    expected = model.predict_frame(rows, explain=True)
    assert expected["p_billing"].std() > 0.1
    shutil.rmtree(folder)
    for file in (tmp_path / "alone").iterdir():
        assert tmp_path.name.encode() not in file.read_bytes(), file.name

    rows.to_parquet(tmp_path / "rows.parquet")
    done = base("predict", "alone", "rows.parquet", "--explain", "--out", "answers.parquet")
    assert done.returncode == 0, done.stderr
    found = pd.read_parquet(tmp_path / "answers.parquet")
    assert_allclose(found["p_billing"], expected["p_billing"], atol=1e-4)
    assert found["why"].tolist() == expected["why"].tolist()

    alone = pickle.loads(pickle.dumps(everyclass.load(tmp_path / "alone")))
    alone.tune(objective="accuracy").export(tmp_path / "again", standalone=True)
    assert_allclose(
        everyclass.load(tmp_path / "again").predict_proba(rows), alone.predict_proba(rows)
    )
    assert alone.evaluate(rows)["confusion"] == model.evaluate(rows)["confusion"]
    assert alone.monitor(rows)["rows"] == len(rows)
    assert alone.inspect()["standalone"] and not model.inspect()["standalone"]


def test_the_original_names_the_extra_and_the_export(tmp_path, base, monkeypatch):
    monkeypatch.setenv("EVERYCLASS_CACHE", "off")
    folder = shapes.tiny_bert(tmp_path / "encoder")
    everyclass.fit(shapes.texts(), encoder=folder, **QUICK).save(tmp_path / "model")
    new_texts().to_csv(tmp_path / "rows.csv", index=False)
    done = base("predict", "model", "rows.csv")
    assert done.returncode == 2
    assert "pip install '.[text]', or run `export --standalone`" in done.stderr


def test_columns_share_one_encoder_whose_prompt_and_rounded_weights_serve(tmp_path):
    from sentence_transformers import SentenceTransformer

    plain = shapes.tiny_bert(tmp_path / "plain", width=512)
    prompt = {"prompts": {"query": "please help "}, "default_prompt_name": "query"}
    SentenceTransformer(str(plain), **prompt).save(str(folder := tmp_path / "encoder"))
    data, rows = (one.assign(title=one["text"].str[:20]) for one in (shapes.texts(), new_texts()))
    model = everyclass.fit(data, text=["text", "title"], encoder=folder, **QUICK)
    model.export(tmp_path / "alone", standalone=True)
    manifest = json.loads((tmp_path / "alone/model.json").read_text())
    assert manifest["encoders"] == [["text", "title"]]
    (weights,) = tmp_path.glob("alone/*.safetensors")
    assert weights.stat().st_size < 0.35 * (folder / "model.safetensors").stat().st_size
    alone = everyclass.load(tmp_path / "alone")
    found = alone.predict_proba(rows)
    assert_allclose(found, model.predict_proba(rows), atol=0.01)
    # In eight bits too, no answer depends on the rows beside it.
    one_by_one = [alone.predict_proba(rows[at : at + 1])[0] for at in range(len(rows))]
    assert_allclose(one_by_one, found, atol=1e-5)


def test_eight_bits_are_dropped_where_they_would_change_answers(tmp_path, monkeypatch, caplog):
    def careless(encoder):
        return OnnxText(encoder.network, encoder.tokens, prompt="courier late " * 4)

    monkeypatch.setattr(standalone, "in_eight_bits", careless)
    model = everyclass.fit(shapes.texts(), encoder=shapes.tiny_bert(tmp_path / "encoder"), **QUICK)
    with caplog.at_level("INFO", "everyclass"):
        model.export(tmp_path / "alone", standalone=True)
    assert "keeps 16 bits" in caplog.text
    found = everyclass.load(tmp_path / "alone").predict_proba(new_texts())
    assert_allclose(found, model.predict_proba(new_texts()), atol=1e-4)


def test_a_table_is_standalone_as_it_is_and_nothing_is_overwritten(blob_model, tmp_path, base):
    blob_model.save(tmp_path / "model")
    assert base("export", "model", "--standalone", "--out", "alone").returncode == 0
    rows = blobs.training()
    found = everyclass.load(tmp_path / "alone").predict_proba(rows)
    assert (found == blob_model.predict_proba(rows)).all()
    with pytest.raises(InputError, match="already holds a model"):
        blob_model.export(tmp_path / "alone", standalone=True)
    done = base("export", "model", "--standalone", "--out", "model", "--overwrite")
    assert done.returncode == 2 and "would overwrite the input" in done.stderr


def test_a_few_rows_are_answered_without_the_slow_imports(blob_model, tmp_path):
    blob_model.save(tmp_path / "model")
    blobs.training()[:3].to_csv(tmp_path / "rows.csv", index=False)
    code = "import atexit, sys; atexit.register(lambda: print(*sys.modules))" + BASE
    line = [sys.executable, "-c", code, "predict", "model", "rows.csv", "--out", "answers.csv"]
    imported = set(subprocess.check_output(line, cwd=tmp_path, text=True).split())
    slow = {"fastapi", "lightgbm", "onnx", "pandas", "scipy.sparse", "scipy.special", "sklearn"}
    assert "numpy" in imported and not imported & slow


def test_the_command_reads_dates_and_writes_each_format_without_pandas_at_first(tmp_path, base):
    rows = blobs.training()
    rows["day"] = pd.date_range("2024-01-01", periods=len(rows), freq="7h").strftime("%d/%m/%Y")
    rows.to_csv(tmp_path / "rows.csv", index=False)
    (model := everyclass.fit(rows, feature="day", **QUICK)).save(tmp_path / "model")
    readers = {"a.parquet": pd.read_parquet, "a.jsonl": lambda path: pd.read_json(path, lines=True)}
    for name, read in readers.items():
        done = base("predict", "model", "rows.csv", "--keep", "day", "--out", name)
        assert done.returncode == 0, done.stderr
        found = read(tmp_path / name)
        assert_allclose(found.filter(like="p_"), model.predict_proba(rows), atol=1e-6)
        assert found["day"].tolist() == rows["day"].tolist()
