"""Images: their decoding, their encoders, their augmentations and their networks."""

from everyclass.modalities.image.modality import IMAGE, ImageColumn, ImageStore

__all__ = ["IMAGE", "ImageColumn", "ImageStore"]
