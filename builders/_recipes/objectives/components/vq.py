"""Image codes from one of diffusers' VQ models."""

import numpy as np

from shardkit import UsageError
from shardkit.builders._recipes._types import Array
from shardkit.builders.models import inference, load_model

_HINT = "vq_model takes the folder or hub name of a diffusers VQModel; add vq_subfolder if it lies within a pipeline"


class VQ:
    """factor: by how much the grid of codes is smaller than the image, on each side."""

    def __init__(self, name: str, subfolder: str | None) -> None:
        import diffusers

        self._model = load_model(diffusers.VQModel, name, hint=_HINT, subfolder=subfolder, low_cpu_mem_usage=False)
        config = self._model.config
        if config.in_channels != 3:
            raise UsageError(f"{name} does not take RGB images; {_HINT}")
        self.codebook_size = int(config.num_vq_embeddings)
        self.factor: int = 2 ** (len(config.down_block_types) - 1)

    def encode(self, images: Array) -> Array:
        """float32 [n, H, W, 3], usually in [-1, 1], to codebook indices [n, codes], row by row."""
        import torch

        with inference():
            batch = torch.from_numpy(np.ascontiguousarray(images.transpose(0, 3, 1, 2))).to(self._model.device)
            _, _, (_, _, indices) = self._model.quantize(self._model.encode(batch).latents)
            return np.asarray(indices.reshape(len(images), -1).cpu())
