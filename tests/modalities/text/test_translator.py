import shutil
from pathlib import Path

import numpy as np
import pytest

from everyclass import InputError
from everyclass.modalities.hub import snapshot
from everyclass.modalities.text import augment as round_trip
from everyclass.modalities.text.augment import (
    MOST_CHARACTERS,
    back_translate,
    is_degenerate,
    sentence_spans,
)
from everyclass.modalities.text.translator import Translator

CAT, FILM = "The cat sleeps.", "A good film."


def sentences(text):
    return [text[start:end] for start, end in sentence_spans(text)]


def test_sentences_are_found():
    text = ' Dr. J. Doe paid 3.50 in the U.S. today. "Why?" 42.\nNo idea<br /><br />The end.Or not '
    assert sentences(text) == [
        "Dr. J. Doe paid 3.50 in the U.S. today.",
        '"Why?"',
        "No idea",
        "The end.",
        "Or not",
    ]
    endless = "on and on " * 5000
    assert " ".join(sentences(endless)) == endless.strip()
    assert max(map(len, sentences(endless + "x" * 5000))) <= MOST_CHARACTERS


@pytest.mark.parametrize(
    ("paraphrase", "is_bad"),
    [
        ("The old bridge was shut for repairs in spring.", False),
        ("", True),
        ("The bridge.", True),
        ("The old old old old old bridge was closed.", True),
        ("Le vieux pont a fermé au printemps dernier.", True),
        ("The old bridge was closed, as anyone who lives near it and walks by may tell you.", True),
    ],
)
def test_what_counts_as_degenerate(paraphrase, is_bad):
    assert is_degenerate("The old bridge was closed last spring.", paraphrase) == is_bad


def test_marian_goes_sentence_by_sentence_and_leaves_the_rest(tiny_marian, ways_back):
    untouched, counts = ["", " \n", "12.5", "東京は日本の首都です。", "犬\ud800"], []
    texts = [f" {CAT}\n\n{FILM} ", *untouched]
    made = back_translate(texts, tiny_marian, advance=counts.append)
    assert made[0] in {f" {a}\n\n{b} " for a in ways_back[CAT] for b in ways_back[FILM]}
    assert made[1:] == untouched and sum(counts) == len(texts)
    assert back_translate([], tiny_marian) == []

    (made,) = back_translate([f"{CAT} {FILM}"], tiny_marian, most_characters=10)
    assert made in {f"{first} {FILM}" for first in ways_back[CAT]}


def test_seeds_and_copies_are_sampled_anew(tiny_marian, ways_back):
    for name in ("seed", "copy"):
        made = {back_translate([CAT], tiny_marian, **{name: n})[0] for n in range(8)}
        assert made == ways_back[CAT]


def test_a_stopped_run_resumes_to_the_same_end(tiny_marian, ways_back, monkeypatch):
    texts = list(ways_back)
    with monkeypatch.context() as uncached:
        uncached.setenv("EVERYCLASS_CACHE", "off")
        unbroken = back_translate(texts, tiny_marian)
    assert all(made in ways_back[text] for text, made in zip(texts, unbroken, strict=True))

    def stop(count):
        raise KeyboardInterrupt

    seen, translate = [], Translator.translate
    monkeypatch.setattr(round_trip, "_MOST_SENTENCES_PER_BATCH", 1)
    monkeypatch.setattr(Translator, "translate", lambda *a: seen.extend(a[1]) or translate(*a))
    with pytest.raises(KeyboardInterrupt):
        back_translate(texts, tiny_marian, advance=stop)
    assert back_translate(texts, tiny_marian) == unbroken
    assert len(seen) == 2 * len(texts)

    monkeypatch.setattr(Translator, "__init__", None)
    assert back_translate(texts, tiny_marian) == unbroken


def test_sampling_from_the_likeliest_token_is_transformers_own_search(tiny_marian, ways_back):
    out = Translator(Path(tiny_marian.split(",")[0]))
    ids = out.tokenizer(list(ways_back), padding=True, return_tensors="pt")
    searched = out.model.generate(**ids, max_new_tokens=30)
    unpadded = out.tokenizer(list(ways_back)).input_ids
    made = out._sample(unpadded, [np.zeros(30)] * len(unpadded))
    assert made == out.tokenizer.batch_decode(searched, skip_special_tokens=True)
    assert out._sample(unpadded[:1], [np.zeros(2)]) == [""]


def test_a_translator_that_mostly_fails_is_reported(tiny_marian, monkeypatch):
    warnings = []
    monkeypatch.setattr("everyclass.modalities.text.augment.log.warning", warnings.append)
    texts = ["東京" * n for n in range(1, 13)]
    assert back_translate(texts, tiny_marian) == texts
    assert "failed on 12 of 12 sentences" in warnings[0]


def test_a_failed_download_names_the_other_ways(monkeypatch, tmp_path):
    from huggingface_hub import constants

    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    with pytest.raises(InputError, match=r"opus-mt-en-fr.*--translator.*noise.*--paraphrases"):
        back_translate([CAT])


def test_what_is_no_round_trip_is_refused(tiny_marian, tmp_path):
    out, back = tiny_marian.split(",")
    shutil.copytree(back, tmp_path / "cut")
    (tmp_path / "cut/model.safetensors").write_bytes(b"cut short")
    for translator, cause in [
        (out, "does not translate both ways"),
        (f"{out},", "names no round trip"),
        ("./absent", "neither a folder nor"),
        (f"{out},{tmp_path / 'cut'}", "Cannot run the translator"),
    ]:
        with pytest.raises(InputError, match=cause):
            back_translate([CAT], translator)


@pytest.mark.filterwarnings("error::FutureWarning")
def test_a_real_round_trip_with_t5(monkeypatch):
    monkeypatch.setenv("EVERYCLASS_CACHE", "off")
    name = "google/flan-t5-small"
    texts = [
        "The album was released in March 2008.",
        "She lives in a small house.",
        "I love music.",
    ]
    made = back_translate(texts, name)
    assert made != texts and "2008" in made[0]
    assert back_translate(texts[1:2], name) == made[1:2]
    rngs = [np.random.default_rng(0)]
    out = Translator(snapshot("translator", name, None, "Check the network"))
    assert "maison" in out.translate(texts[1:2], "English to French", rngs)[0]
