"""An image encoder from transformers. It sees the whole picture, scaled and never cropped."""

from __future__ import annotations

import json
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from transformers import AutoModel

from everyclass.modalities.cache import Entry
from everyclass.modalities.image.decode import decode_all
from everyclass.modalities.image.stored import IMAGE_SETTINGS
from everyclass.nn.device import best_device, inference, quiet_loading, ready_for_inference

_BATCH_ON_A_CPU = 4  # small enough to stay in its cache


class Backbone(torch.nn.Module):
    """From normalised pixels to one vector for each image."""

    def __init__(self, folder: Path) -> None:
        super().__init__()
        with quiet_loading():
            model, loading = AutoModel.from_pretrained(
                folder,
                dtype=torch.float32,
                trust_remote_code=False,
                local_files_only=True,
                output_loading_info=True,
            )
        # transformers fills in absent weights at random. A classifier's file lacks the pooler's.
        if absent := [key for key in loading["missing_keys"] if "pooler" not in key]:
            raise ValueError(f"its files lack the weights {min(absent)}")
        self.has_pooler = not loading["missing_keys"]
        self.model = getattr(model, "vision_model", model)  # as in CLIP
        self.options: dict[str, Any] = {}

    def forward(self, pixels: torch.Tensor) -> torch.Tensor:
        output = self.model(pixel_values=pixels, **self.options)
        pooled = output.get("pooler_output") if self.has_pooler else None
        if pooled is None:
            states = output.last_hidden_state
            pooled = states[:, 0] if states.ndim == 3 else states.mean(dim=(2, 3))
        return pooled.flatten(1)


class ImageEncoder:
    def __init__(self, folder: Path) -> None:
        self.device = best_device()
        self.size = trained_size(folder)
        self.mean, self.spread = map(self._per_channel, normalisation(folder))
        self.backbone = Backbone(folder)
        ready_for_inference(self.backbone, self.device)

    def embed(self, contents: Sequence[bytes]) -> Iterator[tuple[int, Entry | str]]:
        decoded = list(enumerate(decode_all(contents, self.size)))
        yield from ((row, fault) for row, fault in decoded if isinstance(fault, str))
        sound = [(row, pixels) for row, pixels in decoded if not isinstance(pixels, str)]
        step = _BATCH_ON_A_CPU if self.device.type == "cpu" else len(contents)
        for start in range(0, len(sound), step):
            rows, pictures = zip(*sound[start : start + step], strict=True)
            yield from zip(rows, map(Entry, self._vectors(np.stack(pictures))), strict=True)

    def _vectors(self, pictures: np.ndarray) -> np.ndarray:
        pixels = torch.from_numpy(pictures).to(self.device).permute(0, 3, 1, 2)
        with inference(self.device):
            pooled = self.backbone((pixels / 255 - self.mean) / self.spread)
        return torch.nn.functional.normalize(pooled.float()).cpu().numpy()

    def _per_channel(self, values: Any) -> torch.Tensor:
        return torch.tensor(values, dtype=torch.float32, device=self.device).reshape(1, -1, 1, 1)


def normalisation(folder: Path) -> tuple[Any, Any]:
    """The mean and the spread of pixels in 0..1: one number each, or one for each channel."""
    settings = _settings(folder)
    if not settings.get("do_normalize", True):
        return 0.0, 1.0
    return settings.get("image_mean", 0.5), settings.get("image_std", 0.5)


def trained_size(folder: Path) -> tuple[int, int]:
    """The width and height that the network was trained on."""
    settings = _settings(folder)
    crop = settings.get("crop_size") if settings.get("do_center_crop", True) else None
    size = crop or settings.get("size") or 224
    if isinstance(size, int):
        return size, size
    side = size.get("shortest_edge", 224)
    return size.get("width", side), size.get("height", side)


def _settings(folder: Path) -> dict[str, Any]:
    return json.loads((folder / IMAGE_SETTINGS).read_bytes())
