"""Texts and images: each is recognised, encoded, augmented and fine-tuned behind one protocol."""

from everyclass.modalities.network_column import NetworkColumn
from everyclass.modalities.registry import MODALITIES, modality_of

__all__ = ["MODALITIES", "NetworkColumn", "modality_of"]
