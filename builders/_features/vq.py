"""Image codes from one of diffusers' VQ models."""

import functools
from typing import Any

import numpy as np

from shardkit._errors import require
from shardkit._format.fields import Array
from shardkit.builders._features.models import loading, placed, running


class VQ:
    """factor: by how much the grid of codes is smaller than the image, on each side."""

    def __init__(self, model: Any) -> None:
        self._model = model
        self.codebook_size = int(model.config.num_vq_embeddings)
        self.factor: int = 2 ** (len(model.config.down_block_types) - 1)

    def encode(self, images: Array) -> Array:
        """float32 [n, H, W, 3], usually in [-1, 1], to codebook indices [n, codes], row by row."""
        torch = require("torch", "models")
        with running():
            batch = torch.from_numpy(np.ascontiguousarray(images.transpose(0, 3, 1, 2))).to(self._model.device)
            _, _, (_, _, indices) = self._model.quantize(self._model.encode(batch).latents)
            return np.asarray(indices.reshape(len(images), -1).cpu())


@functools.cache
def load_vq(name: str, subfolder: str | None) -> VQ:
    """From a folder or the hub, on a GPU if there is one."""
    diffusers = require("diffusers", "models")
    diffusers.logging.set_verbosity_error()
    advice = "give the folder or hub name of a diffusers VQModel, and vq_subfolder if it lies within a pipeline"
    with loading(f"vq_model {name}", advice):
        model, report = diffusers.VQModel.from_pretrained(
            name, subfolder=subfolder, low_cpu_mem_usage=False, output_loading_info=True
        )
        if report["missing_keys"]:  # they would be filled with noise
            raise ValueError(f"it has no weights for {min(report['missing_keys'])}")
        if model.config.in_channels != 3:
            raise ValueError("it does not take RGB images")
        return VQ(placed(model))
