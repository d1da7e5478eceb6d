"""With the real default encoder."""

import json
import logging
import shutil
import subprocess
import sys
from pathlib import Path

import blobs
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reading import read_training

import everyclass
from everyclass import progress
from everyclass.data.plan import Plan
from everyclass.data.scoring import read_batches
from everyclass.errors import InputError
from everyclass.modalities import hub
from everyclass.modalities.text import TEXT
from everyclass.modalities.text.modality import MULTILINGUAL
from everyclass.modalities.text.recognition import foreign_share

DEFAULT = "intfloat/e5-small-v2"
MONEY = ["charged me twice", "sent a wrong invoice", "owe me a refund", "raised the price"]
PARCELS = ["lost my parcel", "delivered it late", "shipped it elsewhere", "sent no courier"]
ODD = ["", "Hello", "word " * 600, "Wo bleibt meine Bestellung?", "荷物がまだ届いていません"]
NEW = ["there is a false payment on my bill", "the package never reached my house"]


def tickets():
    rows = [
        (f"{opening} you {what}", label)
        for opening in ("I think that", "Last week", "Once again")
        for label, complaints in (("billing", MONEY), ("shipping", PARCELS))
        for what in complaints
    ]
    odd = zip(ODD, ["billing", None, None, "shipping", None], strict=True)
    return pd.DataFrame([*rows, *odd], columns=["said", "label"])


def vectors(texts, plan):
    return np.concatenate([batch.rows.inputs for batch in read_batches(texts, plan)])


def test_odd_texts_train_and_predict(tmp_path):
    tickets().to_csv(tmp_path / "tickets.csv", index=False)
    everyclass.fit(tmp_path / "tickets.csv", learner="linear").save(tmp_path / "model")
    model = everyclass.load(tmp_path / "model")
    assert "Read 1 text column: 'said'." in model.report["notes"]
    assert not any("truncated" in w or "English" in w for w in model.report["warnings"])
    assert model.predict(NEW).tolist() == ["billing", "shipping"]
    assert_allclose(model.predict_proba(ODD).sum(axis=1), 1, atol=1e-6)
    (column,) = json.loads((tmp_path / "model/model.json").read_text())["plan"]["columns"]
    assert (column["encoder"], len(column["revision"]), column["width"]) == (DEFAULT, 40, 384)


def test_vectors_are_the_encoders_own_whatever_the_other_rows(monkeypatch):
    from sentence_transformers import SentenceTransformer

    monkeypatch.setenv("EVERYCLASS_CACHE", "off")
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")
    plan, data = read_training(frame := tickets())
    texts = frame["said"].tolist()
    reference = SentenceTransformer(str(TEXT.find(DEFAULT)[1]), device="cpu")
    short = frame["said"].str.len() < 1000
    assert_allclose(data.inputs[short], reference.encode(texts)[short], atol=1e-5)
    assert_allclose(vectors(texts[3:4], plan), data.inputs[3:4], atol=1e-5)
    monkeypatch.setenv("EVERYCLASS_PRECISION", "bfloat16")
    rounded = vectors(texts[:2], plan)
    assert_allclose(rounded, data.inputs[:2], atol=0.01)
    assert np.abs(rounded - data.inputs[:2]).max() > 1e-5


def test_a_long_text_is_the_mean_of_its_windows_up_to_a_limit(tiny_encoder, monkeypatch):
    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")
    start, end = "cat " * 38, "dog " * 19  # a window holds 38 words
    texts = [start, end, start + end, start * 16, start * 16 + "dog"]
    frame, folder = pd.DataFrame({"text": texts, "label": list("ababa")}), tiny_encoder()
    for _ in ("computed", "from the cache"):
        plan, data = read_training(frame, encoder=folder)
        assert "truncated to their start: 1. See row 5." in data.warnings[0]
        mean = data.inputs[0] + data.inputs[1] / 2
        assert_allclose(data.inputs[2], mean / np.linalg.norm(mean), atol=1e-5)
    stored = plan.to_json()
    del stored["columns"][0]["windows"], stored["columns"][0]["is_static"]  # as in format 1
    assert_array_equal(vectors(texts[2:3], Plan.from_json(stored)), data.inputs[:1])


@pytest.mark.parametrize(
    ("text", "is_foreign"),
    [
        ("Wo bleibt meine Bestellung?", True),
        ("Mon colis n'est pas arrivé", True),
        ("Quiero cancelar mi pedido", True),
        ("Siparişim henüz gelmedi", True),
        ("Мой заказ не пришёл", True),
        ("荷物がまだ届いていません", True),
        ("I ate at a café in La Jolla", False),
        ("USB-C cable 2m black", False),
    ],
)
def test_other_languages_are_told_from_english(text, is_foreign):
    assert foreign_share([text, ""]) == is_foreign


def test_each_column_gets_the_encoder_of_its_language_unless_one_is_named():
    chinese = [
        "你们多收了我的钱请退款",
        "这个月的发票金额不对",
        "我的包裹到现在还没有到",
        "快递送到了错误的地址",
    ]
    frame = pd.DataFrame({"text": chinese, "label": ["billing"] * 2 + ["shipping"] * 2})
    model = everyclass.fit(frame, learner="linear")
    thai = ["ฉันถูกเรียกเก็บเงินเกิน ขอเงินคืน", "พัสดุของฉันยังมาไม่ถึง"]
    assert model.predict(thai).tolist() == ["billing", "shipping"]
    assert sum("so a multilingual encoder reads them" in n for n in model.report["notes"]) == 1

    both = frame.assign(text=thai * 2, body=MONEY)
    for encoder, expected in (None, [MULTILINGUAL, DEFAULT]), (DEFAULT, [DEFAULT] * 2):
        plan = read_training(both, text=["text", "body"], encoder=encoder)[0]
        assert [column.encoder for column in plan.columns] == expected


def test_static_vectors_come_from_the_tokens_and_need_no_torch_later(tiny_encoder, tmp_path):
    texts = ["cat", "dog", "cat dog", "dog cat " * 500, ""]
    frame = pd.DataFrame({"text": texts * 2, "label": list("ababa") * 2})
    settings = {"encoder": f"static:{tiny_encoder()}", "text": "text"}
    cat, dog, both, long, empty = read_training(frame, **settings)[1].inputs[:5]
    assert_allclose(both, long, atol=1e-4)
    weights = np.linalg.lstsq(np.c_[cat, dog], both)[0]
    assert_allclose(np.c_[cat, dog] @ weights, both, atol=1e-4)
    assert (weights > 0).all() and abs(cat @ dog) < 0.9 and not empty.any()

    everyclass.fit(frame[:2], learner="linear", **settings).save(tmp_path / "model")
    code = (
        "import sys, everyclass\n"
        "print(*everyclass.load(sys.argv[1]).predict(['dog dog', 'cat']), 'torch' in sys.modules)"
    )
    command = [sys.executable, "-c", code, tmp_path / "model"]
    assert subprocess.check_output(command, text=True) == "b a False\n"
    with pytest.raises(InputError, match="cannot be trained"):
        everyclass.fit(frame, fine_tune=True, **settings)


def test_several_texts_beside_other_columns():
    frame = tickets().assign(title=["late", "cost"] * 14 + [None], amount=np.arange(29) % 5)
    plan, data = read_training(frame, text="title")
    assert plan.embedded == (True,) * 768 + (False,)
    assert_array_equal(data.inputs[:, -1], frame["amount"])
    assert_array_equal(data.inputs[0, 384:768], data.inputs[2, 384:768])


def test_cached_texts_need_no_torch(tmp_path):
    tickets().to_csv(path := tmp_path / "tickets.csv", index=False)
    read_training(path)
    code = (
        f"import sys; sys.path.append({str(Path(blobs.__file__).parent)!r})\n"
        "from reading import read_training\n"
        "print(read_training(sys.argv[1])[1].inputs.shape, 'torch' in sys.modules)"
    )
    result = subprocess.run([sys.executable, "-c", code, path], capture_output=True, text=True)
    assert (result.stdout, result.stderr) == ("(29, 384) False\n", "")


def test_progress_is_told(monkeypatch, caplog):
    monkeypatch.setattr(progress, "FIRST_SECONDS", 0)
    with caplog.at_level(logging.INFO, "everyclass"):
        read_training(tickets()[:8])
    assert "Embedding 'said' of the data: 1 of 8 rows" in caplog.text


def test_a_folder_is_pinned_by_its_content_and_its_code_is_never_run(tmp_path):
    folder = shutil.copytree(TEXT.find(DEFAULT)[1], tmp_path / "encoder")
    plan, data = read_training(tickets()[:8], encoder=folder)
    assert data.inputs.shape == (8, 384)
    (folder / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')\nclass Part: pass")
    modules = [{"idx": 0, "name": "0", "path": "", "type": "own.Part"}]
    (folder / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(InputError, match="has changed since the fit"):
        hub.Pin(plan.columns[0].encoder, plan.columns[0].revision).local_folder()
    with pytest.raises(InputError, match="needs code of its own, which is never run"):
        read_training(tickets(), encoder=folder)
    assert not (tmp_path / "ran").exists()


def test_a_failed_download_suggests_tfidf(tmp_path, monkeypatch):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=f"Cannot download the encoder {DEFAULT}.*--encoder tfidf"):
        read_training(tickets())


def test_a_missing_extra_is_named_but_slips_in_the_goal_come_first(monkeypatch):
    monkeypatch.setitem(sys.modules, "sentence_transformers", None)
    with pytest.raises(InputError, match=r"extra 'text'.*--encoder tfidf"):
        everyclass.fit(tickets())
    with pytest.raises(InputError, match="Did you mean 'billing'"):
        everyclass.fit(tickets(), require="recall[biling]>=0.9")
    with pytest.raises(InputError, match="no such file: 'absent"):
        everyclass.fit(tickets(), test="absent.csv")


def test_an_encoder_must_have_something_to_encode():
    with pytest.raises(InputError, match="has nothing to encode"):
        read_training(pd.DataFrame({"x": [1, 2], "label": ["a", "b"]}), encoder="tfidf")
    with pytest.raises(InputError, match="neither a folder nor a name"):
        read_training(tickets(), encoder="./no/such/folder")
