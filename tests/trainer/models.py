"""Tiny models of transformers, for the vocabulary of tests.support.objectives, and images for them."""

import json

import numpy as np
import soundfile
import torch
import transformers
from PIL import Image

from tests.support.media import make_video
from tests.support.objectives import CLS, PAD, SEP, TOKENS, numbered

IDS = {"vocab_size": len(TOKENS), "pad_token_id": PAD, "bos_token_id": CLS, "eos_token_id": SEP}
ENCODER = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
LARGE = {"initializer_range": 0.5}  # so that every input moves the loss
VISION = {**ENCODER, **LARGE, "image_size": 32, "patch_size": 16}
SEQ2SEQ = {
    **IDS,
    **{f"{side}_{key}": 2 for side in ("encoder", "decoder") for key in ("layers", "attention_heads", "ffn_dim")},
    "d_model": 16,
    "init_std": 0.5,
    "decoder_start_token_id": SEP,
}
PREDICTOR = {"pred_hidden_size": 24, "pred_num_hidden_layers": 1, "pred_num_attention_heads": 2}
CONFIGS = {
    "Bert": IDS | ENCODER | LARGE,
    "Albert": IDS | ENCODER | LARGE | {"embedding_size": 8},
    "Roberta": IDS | ENCODER | LARGE | {"type_vocab_size": 1},
    "GPT2": IDS | LARGE | {"n_embd": 16, "n_layer": 1, "n_head": 2},
    "Llama": IDS | ENCODER | LARGE,
    "Mistral": IDS | ENCODER | LARGE | {"num_key_value_heads": 2, "sliding_window": 3},
    "Mamba": IDS | {"hidden_size": 8, "num_hidden_layers": 1},
    "ConvBert": IDS | ENCODER | {"embedding_size": 16},
    "VJEPA2": ENCODER | {"hidden_size": 24, "crop_size": 32, "frames_per_clip": 4, "num_pooler_layers": 1, **PREDICTOR},
    "VideoMAE": VISION | {"num_frames": 4},
    "Whisper": SEQ2SEQ,
    "T5": IDS | {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 1, "num_heads": 2, "decoder_start_token_id": CLS},
    "Bart": SEQ2SEQ,
    "Pegasus": SEQ2SEQ,
    "Speech2Text": SEQ2SEQ | {"conv_channels": 16},
    "ViT": VISION,
    "CLIP": {"text_config": IDS | ENCODER, "vision_config": VISION, "projection_dim": 8},
}


def tiny(name, **changes):
    family = next(family for family in CONFIGS if name.startswith(family))
    torch.manual_seed(0)
    return getattr(transformers, name)(getattr(transformers, f"{family}Config")(**CONFIGS[family] | changes)).eval()


def sound_table(make):
    """An input table of three sounds of noise, with their texts."""
    records = []
    for n, text in enumerate(numbered([3, 9, 5])):
        path = make.folder / f"{n}.wav"
        soundfile.write(path, np.random.default_rng(n).uniform(-0.5, 0.5, 3000 * (n + 1)), 16000)
        records.append({"path": str(path), "text": text})
    return make.file("sounds.jsonl", "\n".join(map(json.dumps, records)))


def image_table(make, *columns):
    """An input table of three images of noise."""
    records = []
    for n, text in enumerate(numbered([3, 40, 5])):
        path = make.folder / f"{n}.png"
        Image.fromarray(np.random.default_rng(n).integers(0, 256, (32, 32, 3), np.uint8)).save(path)
        values = {"label": n, "labels": ["abc"[n], "bca"[n]], "text": text, "codes": [n] * 4}
        records.append({"path": str(path), **{name: values[name] for name in columns}})
    return make.file("images.jsonl", "\n".join(map(json.dumps, records)))


def whisper_rows(make):
    vocabulary = make.file("whisper.txt", "\n".join([*TOKENS[:-2], "<|endoftext|>", "<|notimestamps|>"]))
    return make("whisper", sound_table(make), tokenizer=vocabulary, n_mels=80).ds


def video_folder(make):
    """Three videos in two classes."""
    for n in range(3):
        (folder := make.folder / f"videos/{n % 2}").mkdir(parents=True, exist_ok=True)
        make_video(folder / f"{n}.mp4", 1.0 + n / 4, audio=None)
    return make.folder / "videos"
