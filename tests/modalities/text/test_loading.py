"""No way of loading a stranger's folder fetches a kernel or runs its code."""

import json
import shutil

import pytest
import transformers
from huggingface_hub import constants

from everyclass.modalities.image.encoder import ImageEncoder
from everyclass.modalities.text.encoder import TextEncoder
from everyclass.modalities.text.network import read_backbone
from everyclass.modalities.text.translator import Translator

KERNEL = "someone/own-attention"


def image_encoder(folder):
    sizes = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "image_size": 32}
    transformers.ViTModel(transformers.ViTConfig(**sizes)).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"size": 32}')
    return folder


def change(file, **settings):
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))


@pytest.fixture(autouse=True)
def offline(monkeypatch):
    """Should a fetch be tried, it fails here."""
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)


@pytest.fixture(params=["sentence encoder", "text backbone", "image encoder", "translator"])
def way(request, tiny_encoder, tmp_path):
    """A folder, and a function that gives the transformers model in it."""
    if request.param == "image encoder":
        return image_encoder(tmp_path), lambda folder: ImageEncoder(folder).backbone.model
    if request.param == "translator":
        out = request.getfixturevalue("tiny_marian").split(",")[0]
        return shutil.copytree(out, tmp_path / "out"), lambda folder: Translator(folder).model
    if request.param == "text backbone":
        return tiny_encoder(), lambda folder: read_backbone(folder)[0]
    return tiny_encoder(), lambda folder: TextEncoder(folder).model[0].auto_model


def test_settings_that_name_kernels_or_code_are_ignored(way):
    folder, load = way
    (folder / "own.py").write_text(f"open({str(folder / 'ran')!r}, 'w')")
    names = ["attn_implementation", "_attn_implementation", "_attn_implementation_internal"]
    own = dict.fromkeys(["AutoConfig", "AutoModel", "AutoModelForSeq2SeqLM"], "own.Part")
    change(folder / "config.json", auto_map=own, use_kernels=True, **dict.fromkeys(names, KERNEL))
    model = load(folder)
    assert model.config._attn_implementation in ("sdpa", "eager") and not model.use_kernels
    assert not (folder / "ran").exists()


def test_a_quantiser_is_refused(way):
    folder, load = way
    change(folder / "config.json", quantization_config={"quant_method": "mxfp4"})
    with pytest.raises(ValueError, match="quantization_config can bring in other code"):
        load(folder)


def test_a_sentence_encoders_own_settings_count_too(tiny_encoder, tmp_path):
    TextEncoder(tiny_encoder()).model.save(str(tmp_path), create_model_card=False)
    change(
        file := tmp_path / "sentence_bert_config.json", model_args={"attn_implementation": KERNEL}
    )
    assert TextEncoder(tmp_path).model[0].auto_model.config._attn_implementation == "sdpa"
    change(file, model_args={"kernel_config": {"RMSNorm": KERNEL}})
    with pytest.raises(ValueError, match="kernel_config can bring in other code"):
        TextEncoder(tmp_path)
