"""Whether texts are English, judged by their script and their commonest words."""

from __future__ import annotations

import re
from collections.abc import Sequence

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


def foreign_share(texts: Sequence[str]) -> float:
    """The share that is plainly in another language. Names and codes count as English."""
    some = [text for text in texts if text.strip()]
    return sum(_is_foreign(text[:_MOST_CHARACTERS].lower()) for text in some) / max(1, len(some))


def _is_foreign(text: str) -> bool:
    words = _WORD.findall(text)
    if sum(letter > _LAST_LATIN for word in words for letter in word) > sum(map(len, words)) / 2:
        return True
    other = sum(word in _OTHER or not word.isascii() for word in words)
    return other > sum(word in _ENGLISH for word in words)
