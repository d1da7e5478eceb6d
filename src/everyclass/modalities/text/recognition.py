"""Whether a column holds texts or categories, and whether texts are English."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Collection, Sequence

from everyclass.io.table import MAX_LEVELS
from everyclass.modalities.text.tfidf import UNSPACED

_TEXT_NAME = re.compile(
    r"(.*[\W_])?(text|sentence|review|comment|message|body|query|question|utterance|tweet)s?",
    re.IGNORECASE,
)
_UNSPACED_PHRASE = re.compile(f"[{UNSPACED}]")
_MOST_CHARACTERS = 400
_WORD = re.compile(r"[^\W\d_]+")
_LAST_LATIN = "\u024f"
_ENGLISH = frozenset(
    re.findall(
        _WORD,
        "the and of to is it you that for with this have my are be not what how can i on at from "
        "do does we he she they your has been will would there when why or but by was in an",
    )
)
# The commonest words of other languages in Latin script, without those that English also uses.
_OTHER = frozenset(
    re.findall(
        _WORD,
        "der das und ist nicht ich ein eine mit auf für zu sie wir wurde mein meine mir sehr wie "
        "le les et est une des du je pas que qui pour dans sur avec ne mon vous il au ce très "
        "el los las una por para con es mi muy pero del se lo como está y un la de en "
        "não uma com meu minha foi muito os em che di non sono della gli è mio ho "
        "het een niet ik van mijn dat voor zijn och är att jag inte det og ikke jeg på har "
        "nie się jest na że bir ve bu için çok ja ei että yang tidak saya dan ini dengan și este",
    )
)


def is_wordy(texts: Collection[str]) -> bool:
    """Whether most have four words or more, or the like in a script without spaces."""
    return sum(map(_is_sentence, texts)) > len(texts) / 2


def _is_sentence(text: str) -> bool:
    start = text[:200]
    return start.count(" ") >= 3 or len(text) > 80 or len(_UNSPACED_PHRASE.findall(start)) >= 8


def is_text(name: str, sizes: Counter[str]) -> bool:
    """`sizes` counts the rows of each value. A few long values that recur are categories."""
    variety = len(sizes) / sizes.total()
    if _TEXT_NAME.fullmatch(name) and len(sizes) >= 2:
        return is_wordy(sizes) or (variety > 0.5 and are_words(sizes))
    varied = len(sizes) > MAX_LEVELS or variety > (0.5 if len(sizes) >= 10 else 0.9)
    return varied and len(sizes) >= 4 and is_wordy(sizes)


def are_words(texts: Collection[str]) -> bool:
    """As opposed to codes, such as k3f9z."""
    return sum(" " in text or text.isalpha() for text in texts) > len(texts) / 2


def foreign_share(texts: Sequence[str]) -> float:
    """The share that is plainly not English, by their script and their commonest words."""
    some = [text for text in texts if text.strip()]
    return sum(_is_foreign(text[:_MOST_CHARACTERS].lower()) for text in some) / max(1, len(some))


def _is_foreign(text: str) -> bool:
    words = _WORD.findall(text)
    if sum(letter > _LAST_LATIN for word in words for letter in word) > sum(map(len, words)) / 2:
        return True
    other = sum(word in _OTHER or not word.isascii() for word in words)
    return other > sum(word in _ENGLISH for word in words)
