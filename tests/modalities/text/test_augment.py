from collections import Counter

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from everyclass.modalities.text.augment import noisy


def copies(text):
    return [noisy(text, np.random.default_rng(seed)) for seed in range(50)]


def test_words_are_dropped_and_moved_but_negations_stay():
    text = "this film is not good and I don't think that anyone should pay to see it"
    made = copies(text)
    assert made == copies(text) and len(set(made)) > 40
    for words in map(str.split, made):
        assert {"not", "don't"} <= set(words) <= set(text.split())
        assert len(words) >= len(text.split()) / 2
    places = [[text.split().index(word) for word in copy.split()] for copy in made]
    assert sum(len(own) < len(text.split()) for own in places) > 25
    assert sum(own != sorted(own) for own in places) > 25


def test_a_text_too_short_to_change_stays():
    for text in ("", "  ", "refund", "猫"):
        assert set(copies(text)) == {text}


def test_unspaced_text_changes_by_the_character():
    made = copies("東京は日本の首都で、最も人口が多い都市です。")
    assert len(set(made)) > 40 and not any(" " in text for text in made)


@given(st.text(), st.integers(0, 99))
def test_nothing_is_made_up_and_something_is_left(text, seed):
    made = noisy(text, np.random.default_rng(seed))
    assert Counter("".join(made.split())) <= Counter(text)
    assert bool(made.strip()) == bool(text.strip())
