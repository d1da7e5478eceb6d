"""Texts: their encoders, their augmentations and their networks."""

from everyclass.modalities.text.modality import TEXT, TextColumn, TfidfColumn, texts_of
from everyclass.modalities.text.recognition import are_words, is_text

__all__ = ["TEXT", "TextColumn", "TfidfColumn", "are_words", "is_text", "texts_of"]
