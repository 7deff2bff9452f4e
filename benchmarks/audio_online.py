"""The work of the three audio recipes, done anew for each batch as their originals do it.

Each starts from data that is already in memory, and is written with arrays where the original loops.
"""

import io
import itertools

import numpy as np
import soundfile
import torch
import torchaudio

from shardkit.builders._recipes.tts.durations import random_lengths

_MEL = torchaudio.transforms.MelSpectrogram(48000, 1024, hop_length=480, f_min=50, f_max=14000, n_mels=64)


def _padded(arrays, fill=0):
    shape = np.max([array.shape for array in arrays], 0)
    out = np.full((len(arrays), *shape), fill, arrays[0].dtype)
    for place, array in zip(out, arrays, strict=True):
        place[tuple(map(slice, array.shape))] = array
    return out


def clap(clips, rng, tokenizer, fusion):
    """From (FLAC bytes, caption)."""
    waveforms, mels = [], []
    for flac, _ in clips:
        audio = soundfile.read(io.BytesIO(flac), dtype="float32")[0]
        audio = (audio.clip(-1, 1) * 32767).astype(np.int16) / np.float32(32767)
        if len(audio) < 480000:
            audio = np.pad(np.tile(audio, 480000 // len(audio)), (0, 480000 % len(audio)))
        if fusion:
            mel = 10 * _MEL(torch.from_numpy(audio)).clamp(min=1e-10).log10().T
            shrunk = torch.nn.functional.interpolate(mel[None, None], (1001, 64), mode="bilinear")[0, 0]
            thirds = np.array_split(np.arange(len(mel) - 1000), 3)
            starts = [rng.choice(third) if len(third) else 0 for third in thirds]
            mels.append(np.stack([shrunk, *(mel[start : start + 1001] for start in starts)]))
        waveforms.append(audio[rng.integers(len(audio) - 479999) :][:480000])
    ids = _padded(list(map(np.array, tokenizer.encode([caption for _, caption in clips]))))
    return np.stack(waveforms), np.array(mels), ids


def tts(records, rng, tokenizer, segments):
    texts, crossings, places = [], [], []
    for record, ids in zip(records, tokenizer.encode([record["text"] for record in records]), strict=True):
        frames = len(record["audio_latent"])
        cuts = np.cumsum([0, *(random_lengths(len(ids), (8, 384), rng) if segments else [len(ids)])])
        edges = [0, *np.cumsum(record["token_duration"])[cuts[1:-1]], frames]
        texts.append(np.concatenate([[1, *ids[low:high], 2] for low, high in itertools.pairwise(cuts)]))
        numbers = np.arange(len(cuts) - 1)
        of_token, of_frame = np.repeat(numbers, np.diff(cuts) + 2), np.repeat(numbers, np.diff(edges))
        crossings.append(of_frame[:, None] == of_token)
        places.append(np.arange(frames) - np.take(edges, of_frame))
    real = _padded([np.ones(len(text), bool) for text in texts])
    audio = _padded([record["audio_latent"] for record in records])
    return audio, _padded(texts), _padded(crossings), _padded(places), real[:, None] & real[:, :, None]


def interleave(records, rng, aligned):
    """At a text ratio of 0.5."""
    sequences = []
    for record in records:
        frames = record["snac_tokens"].reshape(-1, 7) + 128266 + 4096 * np.arange(7)
        parts, done, words, text = [], 0, record["word_alignments"], record["text_tokens"]
        if aligned:
            for index in np.sort(rng.permutation(len(words))[: len(words) // 2]):
                parts += [frames[done : words[index]["start_frame"]].ravel(), words[index]["tokens"]]
                done = words[index]["end_frame"]
            parts.append(frames[done:].ravel())
        else:
            for done, start in enumerate(range(0, len(frames), 7)):
                parts += [text[done : done + 1], frames[start : start + 7].ravel()]
            parts.append(text[done + 1 :])
        sequences.append(np.concatenate([*parts, [128009]])[:2048])
    ids = _padded(sequences, -100)
    return ids, ids >= 128266
