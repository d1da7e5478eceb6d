"""With the real default encoder, and with tiny networks of other families."""

import json
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image, ImageDraw
from reading import read_training

import everyclass
from everyclass.errors import InputError
from everyclass.modalities.image import IMAGE

TINY = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}


def drawing(shape, size=64):
    image = Image.new("RGB", (size, size), "white")
    pen = ImageDraw.Draw(image)
    if shape == "disc":
        pen.ellipse((size / 5, size / 5, size * 0.8, size * 0.8), "navy")
    else:
        for top in range(0, size, size // 6):
            pen.rectangle((0, top, size, top + size // 14), "navy")
    return image


@pytest.fixture
def photos(tmp_path):
    for shape in ("disc", "stripes"):
        (folder := tmp_path / "photos" / shape).mkdir(parents=True)
        drawing(shape, 40).convert("L").save(folder / "grey.jpg")
        drawing(shape, 300).convert("RGBA").save(folder / "alpha.png")
        deep = np.asarray(drawing(shape, 90).convert("L")).astype(np.uint16) * 257
        Image.fromarray(deep).save(folder / "deep.png")
        exif = Image.Exif()
        exif[0x0112] = 6
        drawing(shape).resize((90, 70)).rotate(90, expand=True).save(folder / "t.JPG", exif=exif)
        (folder / ".DS_Store").write_bytes(b"\0\0\0\1Bud1")
    (folder / "cut.jpg").write_bytes((folder / "t.JPG").read_bytes()[:-300])
    return tmp_path / "photos"


def test_a_mixed_folder_trains_and_a_broken_file_keeps_its_row(photos, tmp_path, run):
    model = everyclass.fit(photos, learner="linear")
    assert model.report["rows"] == {"labeled": 8, "unlabeled": 0, "rejected": 1}
    assert "damaged: 1. See file 6 ('stripes/cut.jpg')." in model.report["warnings"][0]
    assert model.predict([drawing("stripes"), drawing("disc")]).tolist() == ["stripes", "disc"]
    assert model.evaluate(photos)["confusion"] == [[4, 0], [0, 4]]

    model.save(tmp_path / "model")
    assert run("predict", "model", "photos", "--out", "answers.csv").returncode == 0
    answers = pd.read_csv(tmp_path / "answers.csv", index_col="file", keep_default_na=False)
    assert list(answers) == ["prediction", "p_disc", "p_stripes", "reason"]
    assert answers.loc["stripes/cut.jpg"].tolist() == ["", "", "", "cut off or damaged"]
    assert answers["prediction"].tolist() == ["disc"] * 4 + ["stripes", ""] + ["stripes"] * 3


def test_vectors_are_dinov2s_own_at_224_pixels(monkeypatch):
    import torch
    from transformers import AutoImageProcessor, AutoModel

    monkeypatch.setenv("EVERYCLASS_PRECISION", "float32")
    pictures = [drawing("disc", 224), drawing("stripes", 224)]
    _, data = read_training(pictures, label=["a", "b"])
    folder = IMAGE.find("facebook/dinov2-small")[1]
    pixels = AutoImageProcessor.from_pretrained(folder)(
        pictures[1], do_resize=False, return_tensors="pt"
    )
    with torch.no_grad():
        reference = AutoModel.from_pretrained(folder)(**pixels).pooler_output[0].numpy()
    assert_allclose(data.inputs[1], reference / np.linalg.norm(reference), atol=1e-4)


def tiny_encoder(family, folder):
    import transformers as hf

    vision = TINY | {"image_size": 32, "patch_size": 16}
    if family == "vit":
        model = hf.ViTForImageClassification(hf.ViTConfig(**vision))
    elif family == "clip":
        model = hf.CLIPModel(hf.CLIPConfig(text_config=TINY, vision_config=vision))
    else:
        model = hf.ResNetModel(hf.ResNetConfig(embedding_size=4, hidden_sizes=[8], depths=[1]))
    model.save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps({"size": {"shortest_edge": 32}}))
    return folder


@pytest.mark.parametrize("family", ["vit", "clip", "resnet"])
def test_other_families_give_the_same_vectors_on_every_load(photos, tmp_path, monkeypatch, family):
    import torch

    monkeypatch.setenv("EVERYCLASS_CACHE", "off")
    folder = tiny_encoder(family, tmp_path / "first")
    first = read_training(photos, encoder=folder)[1].inputs
    torch.rand(1)  # a layer that is not in the files would now get other weights
    second = read_training(photos, encoder=folder.rename(tmp_path / "second"))[1].inputs
    assert first.shape == (8, 8)
    assert_array_equal(first, second)


def test_paths_bytes_and_structs_give_what_the_folder_gives(photos, tmp_path):
    encoder = tiny_encoder("vit", tmp_path / "encoder")
    expected = read_training(photos, encoder=encoder)[1]
    files = sorted(photos.glob("*/[!.]*"))
    labels = [file.parent.name for file in files]
    for number, cells in enumerate(
        (
            [f"photos/{file.parent.name}/{file.name}" for file in files],
            [file.read_bytes() for file in files],
            [{"bytes": file.read_bytes(), "path": file.name} for file in files],
            [{"bytes": None, "path": str(file)} for file in files],
        )
    ):
        table = tmp_path / f"{number}.parquet"
        pd.DataFrame({"photo": cells, "label": labels}).to_parquet(table)
        data = read_training(table, encoder=encoder)[1]
        assert_array_equal(data.inputs, expected.inputs)
        assert (data.labels.tolist(), data.rejected) == (expected.labels.tolist(), 1)


def test_the_wrong_kind_of_encoder_and_a_missing_extra_are_named(photos, monkeypatch):
    with pytest.raises(InputError, match="tfidf is no image encoder"):
        read_training(photos, encoder="tfidf")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match="extra 'images'"):
        read_training(photos)
