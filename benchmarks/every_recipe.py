"""A few rows of every recipe and encoding, from made-up inputs, for measuring and testing `finish`."""

import json
import wave
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

import shardkit
from shardkit.builders import build
from shardkit.builders._demo import make_videos

WORDS = [f"w{number}" for number in range(200)]
SPECIALS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "[BOS]", "[EOS]", *(f"<extra_id_{n}>" for n in range(100))]
MOVING = {"random_crop": True, "image_preprocess": ["horizontal_flip", "normalize"]}
NOISE = {  # a stored batch of `audio`
    "audio": np.random.default_rng(0).integers(-9000, 9000, (3, 4096), np.int16),
    "audio/length": np.array([700, 4096, 2000], np.int32),
    "scale": np.full(3, 2**-15, np.float32),
    "at_16000_hz": np.ones(3, bool),
}
FIXED, PACKED = {"fixed_shapes": True}, {"cu_seq_lens": False}  # the same keys and shapes in every framework
TOY_SIZES = {
    "audio": {"frames": 40},
    "reserve": {"output_grid": [2, 3], "num_segments": 4, "seq_len": 100, "lang_seq_len": 40, "text_span_budget": 5},
    "clap": {"clip_samples": 9600},
    "s2t": {"max_audio_frames": 200},
    "image": {"size": [16, 24], "text_length": 8},
    "video": {"stored_size": [32, 48], "size": 32, "frames": 4, "fps": 1, "mel_bands": 8},
    **{name: {"image_height": 35, "image_width": 50} for name in ("vit", "clip", "vilt", "beit", "dalle")},
}


class Case(NamedTuple):
    recipe: str
    inputs: str
    batch_size: int  # of one chip, in real training
    settings: dict
    options: dict | None = None  # of finish
    pack: int | None = None  # of the loader


CASES = {
    "reserve": Case("reserve", "videos", 2, {}),
    "reserve, compact": Case("reserve", "videos", 2, {"pixels": "dense", "mel_encoding": "mel4", "slim_views": True}),
    "reserve, exact": Case("reserve", "videos", 2, {"pixels": "exact"}),
    "clap": Case("clap", "sounds", 8, {}),
    "clap, fusion": Case("clap", "sounds", 8, {"data_truncating": "fusion", "data_filling": "repeat"}),
    "tts": Case("tts", "latents", 32, {}),
    "tts, segments": Case("tts", "latents", 32, {"segments": True}),
    "interleave": Case("interleave", "codes", 8, {"alignment_rate_hz": 12}),
    **{name: Case(name, "text", 256, {}) for name in ("bert", "albert", "mlm", "lm", "bilm", "t5", "gsg", "bart")},
    "t5, packed": Case("t5", "text", 256, {"full_sentences": True, "span_masking": True}),
    **{name: Case(name, "pairs", 256, {}) for name in ("mt", "prefixlm")},
    **{name: Case(name, "labels", 256, {}) for name in ("cls", "cls_mlm")},
    **{name: Case(name, "images", 32, {}) for name in ("vit", "clip", "vilt", "beit", "dalle")},
    "vit, exact, crops": Case("vit", "images", 32, {"pixels": "exact", "stored_scale": 1.25, **MOVING}),
    "clip, crops": Case("clip", "images", 32, MOVING),
    "clip, dense": Case("clip", "images", 32, {"pixels": "dense", "image_preprocess": MOVING["image_preprocess"]}),
    "vilt, dense, crops": Case("vilt", "images", 32, {"pixels": "dense", **MOVING}),
    "s2t": Case("s2t", "sounds", 8, {}),
    "s2t, SpecAugment": Case("s2t", "sounds", 8, {"specaugment": True, "time_warp_W": 5}),
    "image": Case("image", "images", 32, {}),
    "image, one size": Case("image", "images", 32, {"pixel_ratio": 12}),
    "image, block, bicubic": Case("image", "images", 32, {"pixels": "block", "interpolation": "bicubic"}),
    "video, tubes": Case(
        "video", "videos", 4, {"mel": True, "target": "nothing"}, {"mask": "tube", "mask_ratio": 0.75}
    ),
    "video, exact, blocks, padded": Case(
        "video", "cuts", 4, {"pixels": "exact", "target": "nothing"}, {"mask": "blocks", "loop": False}
    ),
    "video, words, looped": Case("video", "cuts", 4, {"mel": True, "target": "transcript"}),
    "video, segments, crops": Case("video", "cuts", 4, {"sampling": "segments", "target": "label"}),
    "whisper": Case("whisper", "sounds", 16, {"n_mels": 80}),
    "whisper, compact": Case("whisper", "sounds", 16, {"n_mels": 128, "mel_encoding": "mel4"}),
    "audio": Case("audio", "sounds", 16, {}),
    "audio, compact, fbank": Case("audio", "sounds", 16, {"audio_encoding": "wave8", "features": "fbank"}),
    "audio, ast, noise": Case("audio", "tags", 32, {"features": "ast"}, {"noise": NOISE}),
    "audio, compact windows": Case("audio", "tags", 32, {"audio_encoding": "wave8", "target": "nothing"}),
    "chat, text, packed": Case("chat", "answers", 8, {"processor": "text"}, PACKED, 4096),
    "chat, SmolVLM": Case("chat", "chats", 4, {"processor": "idefics3"}, FIXED),
    "chat, SmolVLM, packed": Case("chat", "chats", 2, {"processor": "idefics3"}, FIXED | PACKED, 4096),
    "chat, Qwen2-VL, packed": Case("chat", "chats", 4, {"processor": "qwen2_vl"}, FIXED | PACKED, 4096),
    "chat, LLaVA": Case("chat", "chats", 16, {"processor": "llava"}, FIXED),
}


class Maker:
    """Builds the cases in a folder, once. `toy` makes their shapes small."""

    def __init__(self, folder: Path, toy: bool = False):
        self._folder, self._toy, self._rng = folder, toy, np.random.default_rng(0)
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "vocab.txt").write_text("\n".join([*SPECIALS, *WORDS, "<|endoftext|>", "<|notimestamps|>"]))

    def dataset(self, name):
        recipe, inputs, _, settings, *_ = CASES[name]
        path, out = self._folder / f"{inputs}-input", self._folder / name
        if not out.exists():
            if not path.exists():
                path.mkdir()
                getattr(self, f"_{inputs}")(path)
            if recipe == "chat":
                from benchmarks.chat_models import processor

                processor(settings["processor"], self._toy).save_pretrained(self._folder / settings["processor"])
                settings = {"processor": self._folder / settings["processor"]}
            elif recipe not in ("reserve", "vit", "beit"):
                settings = settings | {"tokenizer": self._folder / "vocab.txt"}
            settings = settings | (TOY_SIZES.get(recipe, {}) if self._toy else {})
            if self._toy and recipe == "image":
                settings |= {"max_side": 50} if name == "image" else {"stored_size": [35, 50]}
            if settings.get("sampling") == "segments":
                settings.pop("fps", None)
            table = path / "table.jsonl"
            build([table if table.exists() else path], out, recipe=recipe, settings=settings, views=2, workers=0)
        return shardkit.open(out)

    def stored(self, name, size=None):
        """The dataset, whose finish has the case's options, and a stored batch without its reserved keys."""
        ds, count = self.dataset(name), size or CASES[name].batch_size
        if CASES[name].options:
            ds.finish = partial(ds.finish, **CASES[name].options)
        if pack := CASES[name].pack:
            finish, batch = ds.finish, next(iter(shardkit.Loader(ds, count, pack=256 if self._toy else pack)))
            ds.finish = lambda *given, **named: {k: v for k, v in finish(*given, **named).items() if k != "use_cache"}
            return ds, {key: values for key, values in batch.items() if key not in ("row", "view", "valid")}
        examples = ds.all_views()
        chosen = [examples[3 * index % len(examples)] for index in range(count)]
        if "seed" in chosen[0]:  # all but the first are drawn, as in training
            chosen[1:] = [ds.get(index % len(ds), seed=index * 2**31 // count) for index in range(1, count)]
        if name == "video, segments, crops":  # as from a VideoLoader
            chosen = [each | {"video": np.int32(n), "crop_position": np.float32(1)} for n, each in enumerate(chosen)]
        return ds, {key: np.stack([example[key] for example in chosen]) for key in chosen[0]}

    def _words(self, most):
        return " ".join(self._rng.choice(WORDS, self._rng.integers(2, most)))

    def _table(self, folder, records):
        (folder / "table.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))

    def _videos(self, folder):
        make_videos(folder)

    def _cuts(self, folder):
        """The first is shorter than a clip."""
        make_videos(folder, count=1, seconds=16)
        (video,) = folder.glob("*.mp4")
        said = [{"word": word, "start": n / 2, "end": n / 2 + 0.4} for n, word in enumerate(WORDS[:32])]
        (folder / "said.json").write_text(json.dumps({"segments": [{"start": 0, "end": 16, "words": said}]}))
        known = {"path": video.name, "transcript": "said.json"}
        self._table(folder, (known | {"start": a, "end": b, "label": a} for a, b in [(0, 3), (3, 16)]))

    def _text(self, folder):
        documents = ("\n".join(self._words(40) for _ in range(6)) for _ in range(8))
        (folder / "corpus.txt").write_text("\n\n".join(documents))

    def _pairs(self, folder):
        (folder / "corpus.txt").write_text("".join(f"{self._words(50)}\t{self._words(50)}\n" for _ in range(8)))

    def _labels(self, folder):
        (folder / "corpus.txt").write_text("".join(f"{number % 2}\t{self._words(50)}\n" for number in range(8)))

    def _images(self, folder):
        codes = list(range(6 if self._toy else 256))
        for number in range(4):
            cloud = Image.fromarray(self._rng.integers(0, 256, (12, 16, 3), np.uint8))
            cloud.resize((320, 240), Image.Resampling.BICUBIC).save(folder / f"{number}.png")
        self._table(
            folder, ({"path": f"{n}.png", "text": self._words(20), "label": n, "codes": codes} for n in range(4))
        )

    def _chats(self, folder, pictures=((0,), (1, 2), (), (3,))):
        def record(numbers):
            turns = [("human", "<image>" * len(numbers) + self._words(10)), ("gpt", self._words(20))]
            return {
                "conversations": [{"from": a, "value": b} for a, b in turns],
                "image": [f"{n}.png" for n in numbers],
            }

        for number, size in enumerate([(500, 375), (480, 640), (300, 100), (1024, 768)]):
            cloud = Image.fromarray(self._rng.integers(0, 256, (12, 16, 3), np.uint8))
            cloud.resize(size, Image.Resampling.BICUBIC).save(folder / f"{number}.png", compress_level=1)
        self._table(folder, map(record, pictures if self._toy else pictures * 4))

    def _answers(self, folder):
        self._chats(folder, [()] * 4)

    def _sounds(self, folder):
        lengths_s = (0.05, 0.13, 0.9, 1.5) if self._toy else (0.05, 3, 12, 59)
        for number, seconds in enumerate(lengths_s):
            with wave.open(str(folder / f"{number}.wav"), "wb") as file:
                file.setparams((1, 2, 48000, 0, "NONE", ""))
                file.writeframes(self._rng.integers(-9000, 9000, int(48000 * seconds), np.int16).tobytes())
        self._table(folder, ({"path": f"{number}.wav", "text": self._words(20)} for number in range(4)))

    def _tags(self, folder):
        self._sounds(folder)
        self._table(folder, ({"path": f"{number}.wav", "label": WORDS[number:4]} for number in range(4)))

    def _latents(self, folder):
        def record(tokens):
            durations = self._rng.integers(1, 9, tokens + 2).tolist()
            latents = self._rng.normal(size=(1, sum(durations) + 1, 8)).round(2).tolist()
            text = " ".join(self._rng.choice(WORDS, tokens))
            return {"audio_latent": latents, "text": text, "token_duration": durations, "audio_duration": 5}

        self._table(folder, map(record, (3, 9, 14, 20) if self._toy else (20, 60, 120, 200)))

    def _codes(self, folder):
        def record(frames):
            words = [
                {"word": "w", "start_frame": at, "end_frame": at + 3, "tokens": [at, 1]} for at in range(0, frames, 4)
            ]
            codes, text = self._rng.integers(0, 4096, 7 * frames).tolist(), list(range(frames // 2))
            return {"snac_tokens": codes, "text_tokens": text, "word_alignments": words if frames % 8 else []}

        self._table(folder, map(record, (4, 8, 12, 20) if self._toy else (20, 80, 180, 284)))
