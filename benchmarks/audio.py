"""Host CPU of the clap, tts and interleave recipes against the floor and against working online, and padding waste."""

import argparse
import io
import json
from functools import partial
from itertools import islice

import numpy as np
import pyarrow.parquet
import soundfile

import shardkit
from benchmarks import audio_online
from benchmarks.common import cpu_seconds, machine, scratch, shared_folder, table
from benchmarks.floor import floor_cpu, loader_cpu
from shardkit import builders
from shardkit.builders._features.tokenizer import Tokenizer, make_tokenizer
from shardkit.builders._sources.files import File
from shardkit.builders._sources.media import read_audio

LJSPEECH_CLIPS = 13_100
SNAC_HZ = 11.71875


def ljspeech_like_s(count, rng):
    """A beta distribution with LJSpeech's range, 1.11 to 10.10 s, and its mean of 6.57 s."""
    return 1.11 + 8.99 * rng.beta(1.83, 1.185, count)


def sound_clips(folder, count, rng):
    """Real sounds, joined and cut to 3 to 25 s, as (FLAC bytes, caption) and as files."""
    paths = sorted((shared_folder() / "corpus/sounds").glob("*.ogg"))
    sounds = np.concatenate([read_audio(File(p.name, str(p), p.stat().st_size), 48000).samples for p in paths])
    folder.mkdir()
    clips = []
    for index, samples in enumerate(rng.integers(3 * 48000, 25 * 48000, count)):
        flac = io.BytesIO()
        soundfile.write(flac, sounds[rng.integers(len(sounds) - samples) :][:samples].clip(-1, 1), 48000, format="FLAC")
        clips.append((flac.getvalue(), f"A dog barks {index} times while rain falls on a roof."))
        (folder / f"{index}.flac").write_bytes(clips[-1][0])
        (folder / f"{index}.json").write_text(json.dumps({"text": [clips[-1][1]]}))
    return clips


def latent_records(count, rng, rate_hz, width):
    for seconds in ljspeech_like_s(count, rng):
        frames, letters = round(seconds * rate_hz), round(seconds * rng.uniform(13, 17))
        yield {
            "audio_latent": rng.standard_normal((frames, width), np.float32),
            "audio_duration": seconds,
            "text": "".join(rng.choice(list("etaoin shrdlu "), letters)),
            "token_duration": rng.multinomial(frames - 1, np.full(letters + 2, 1 / (letters + 2))),
        }


def snac_records(count, rng):
    for seconds in ljspeech_like_s(count, rng):
        frames = round(seconds * SNAC_HZ)
        words = [{"start_frame": at, "end_frame": at + 3, "tokens": [at]} for at in range(0, frames - 3, 4)]
        yield {
            "snac_tokens": rng.integers(0, 4096, 7 * frames),
            "text_tokens": np.arange(len(words)),
            "word_alignments": words,
        }


def save(records, path):
    records = list(records)
    rows = [{key: list(value) if np.ndim(value) == 2 else value for key, value in row.items()} for row in records]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), path)
    return records


def build(recipe, inputs, out, **settings):
    builders.build([str(inputs)], out, recipe=recipe, settings=settings, workers=0)
    return out


def cpu_row(name, path, examples, online, steps, **arguments):
    """The least of three runs of each, in microseconds an example."""
    batch_size = arguments.pop("batch_size", None)
    runs = [
        (loader_cpu(path, steps, batch_size=batch_size, **arguments), floor_cpu(path, batch_size, steps, **arguments))
        for _ in range(3)
    ]
    loader_us, floor_us = 1e6 * np.min(runs, 0)
    ds, rng = shardkit.open(path), np.random.default_rng(0)
    batches = list(islice(shardkit.Loader(ds, batch_size, prefetch=0, **arguments), max(2, min(steps // 10, 40))))
    # The online loader gets the same examples in each batch, and so as little padding.
    chosen = [[examples[_index(ds.describe(row)["source"])] for row in stored["row"]] for stored in batches]
    costs_us = []
    for work, inputs in ((partial(online, rng=rng), chosen), (ds.finish, batches)):
        work(inputs[0])
        before = cpu_seconds()
        for batch in inputs:
            work(batch)
        costs_us.append(1e6 * (cpu_seconds() - before) / sum(map(len, chosen)))
    target_us = max(2 * floor_us, 10)
    figures = (f"{us:,.1f}" for us in (loader_us, floor_us, target_us, *costs_us))
    return [name, *figures, "yes" if loader_us <= target_us else "NO"]


def _index(source):
    return int(source.removesuffix(".flac").rpartition(":")[2])


def waste_row(name, path, tokens_per_batch):
    """The share of an epoch's padded places that hold nothing, the filling of last batches included."""
    real, padded = np.zeros(2), np.zeros(2)
    for stored in shardkit.Loader(shardkit.open(path), tokens_per_batch=tokens_per_batch, buckets=16, epochs=1):
        real += [stored[f"{field}/length"][stored["valid"]].sum() for field in ("audio", "text")]
        padded += [len(stored[field]) * stored[field].shape[1] for field in ("audio", "text")]
    audio, text = 1 - real / padded
    return [name, f"{audio:.1%}", "10%", f"{text:.1%}", "yes" if audio <= 0.1 else "NO"]


def clap_rows(root, quick):
    clips = sound_clips(root / "sounds", 4 if quick else 128, np.random.default_rng(0))
    (root / "tokenizer.json").write_bytes(
        data := make_tokenizer(None, [caption for _, caption in clips], special_tokens=["<pad>"], vocab_size=300).data
    )
    for mode in ("rand_trunc", "fusion"):
        path = build("clap", root / "sounds", root / mode, tokenizer=str(root / "tokenizer.json"), data_truncating=mode)
        online = partial(audio_online.clap, tokenizer=Tokenizer(data), fusion=mode == "fusion")
        yield cpu_row(f"clap, {mode}", path, clips, online, 2 if quick else 60, batch_size=2 if quick else 16)


def speech_cases(root, quick):
    """(name, dataset, records, online loader, tokens_per_batch), for batches of about 64."""
    rng, count = np.random.default_rng(0), 200 if quick else LJSPEECH_CLIPS
    for rate_hz, width, clips, collates in ((25, 8, count, (False, True)), (86, 80, count // 10, (True,))):
        inputs = root / f"{width}.parquet"
        records = save(latent_records(clips, rng, rate_hz, width), inputs)
        for segments in collates:
            name = f"tts, {'segments' if segments else 'plain'}, {width} wide at {rate_hz} Hz"
            path = build("tts", inputs, root / name, min_dur=0, segments=segments)
            tokenizer = Tokenizer(shardkit.open(path).asset("tokenizer.json"))
            yield name, path, records, partial(audio_online.tts, tokenizer=tokenizer, segments=segments), 420 * rate_hz
    records = save(snac_records(count, rng), root / "snac.parquet")
    for mode in ("positional", "aligned"):
        path = build("interleave", root / "snac.parquet", root / mode, interleaving=mode, alignment_rate_hz=SNAC_HZ)
        yield (
            f"interleave, {mode}",
            path,
            records,
            partial(audio_online.interleave, aligned=mode == "aligned"),
            420 * 82,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke run at toy size")
    quick = parser.parse_args().quick
    print(machine(), end="\n\n")
    with scratch() as root:
        costs, wastes = list(clap_rows(root, quick)), []
        for name, path, records, online, budget in speech_cases(root, quick):
            costs.append(
                cpu_row(name, path, records, online, 3 if quick else 1000, tokens_per_batch=budget, buckets=16)
            )
            if quick or len(records) == LJSPEECH_CLIPS:
                wastes.append(waste_row(name, path, budget))
    table(["CPU us an example", "loader", "floor", "target", "online", "finish in NumPy", "met"], costs)
    table(["Padding, 16 buckets", "audio", "target", "text", "met"], wastes)


if __name__ == "__main__":
    main()
