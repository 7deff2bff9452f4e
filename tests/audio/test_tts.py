import itertools
import json
from collections import Counter

import numpy as np
import pytest

import shardkit
from shardkit.builders._recipes.tts.durations import random_lengths
from tests.support.clips import (
    FRAMEWORKS,
    assert_padded,
    build,
    every_view,
    faults,
    finish_in,
    noise,
    redraw,
    word_tokenizer,
    write_records,
    write_wav,
)
from tests.support.preview import page
from tests.support.spectra import librosa

WORDS = [f"w{i}" for i in range(40)]
BOS, EOS = 1, 2


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    path = tmp_path_factory.mktemp("tts") / "tokenizer.json"
    return word_tokenizer(path, WORDS, first=("[PAD]", "[BOS]", "[EOS]"))


def ids_of(record):
    return [4 + WORDS.index(word) for word in record["text"].split()]


def make_records(token_counts=(1, 7, 30, 90, 150)):
    """Durations include runs of zeros, and sum to one less than the frames, or to more, or to far less."""
    rng, records = np.random.default_rng(0), []
    for number, count in enumerate(token_counts):
        durations = rng.integers(0, 4, count + 2)
        durations[20:45] = 0
        frames = max(1, durations.sum() + (1, 1, -9, 6)[number % 4])
        records.append(
            {
                "audio_latent": rng.normal(size=(1, frames, 3)).astype(np.float32).tolist(),
                "text": " ".join(rng.choice(WORDS, count)),
                "token_duration": durations.tolist(),
                "audio_duration": 4.0 + number / 100,
                "abs_style_intensity": None if number == 1 else number / 2,
            }
        )
    return records


def record_of(about, records):
    return next(record for record in records if record["text"] == about["text"])


def blocks(rows, columns, past=0, future=0):
    mask, row_edges, edges = np.zeros((sum(rows), sum(columns)), bool), np.cumsum([0, *rows]), np.cumsum([0, *columns])
    for k in range(len(rows)):
        low, high = max(edges[k] - past, edges[max(k - 1, 0)]), min(edges[k + 1] + future, edges[min(k + 2, len(rows))])
        mask[row_edges[k] : row_edges[k + 1], low:high] = True
    return mask


def stops(lengths, stop=1):
    return [value for length in lengths for value in [0] * (length - 1) + [stop]]


def places(lengths):
    return [place for length in lengths for place in range(length)]


def assert_collated(got, want, key):
    """Padded with zeros, except that a padded row of an attention mask sees the first token."""
    if key in ("crossatt_mask", "encoder_mask"):
        want = np.pad(want, [(0, len(got) - len(want)), (0, 0)]).astype(bool)
        want[~want.any(1), 0] = True
    assert_padded(got, want, what=key)


def plain_collate(record, settings, stop, pieces):
    text = [BOS] * settings.get("bos", True) + ids_of(record) + [EOS] * settings.get("eos", True)
    x, y = len(text), len(record["audio_latent"][0])
    return {
        "text_token": text,
        "audio_token": record["audio_latent"][0],
        "crossatt_mask": np.ones((y, x), bool),
        "encoder_mask": blocks(pieces or [x], pieces or [x]),
        "y_mask": [True] * y,
        "stop_token": stops([y], stop),
        "text_stop_token": stops([x], stop),
        "x_len": x,
        "y_len": y,
        **({"text_rel_pos": places(pieces)} if pieces else {}),
        **({"abs_style_intensity": record["abs_style_intensity"] or 0} if "abs_style_intensity" in settings else {}),
    }


def segment_collate(record, settings, token_counts, parity):
    ids, (lead, *durations, tail), audio = ids_of(record), record["token_duration"], record["audio_latent"][0]
    cuts = np.cumsum([0, *token_counts])
    assert cuts[-1] == len(ids)
    ends = [lead + sum(durations[:cut]) for cut in cuts[1:-1]] + [min(lead + sum(durations) + tail + 1, len(audio))]
    bos, eos = [BOS] * settings.get("bos", True), [EOS] * settings.get("eos", True)
    texts = [bos + ids[low:high] + eos for low, high in itertools.pairwise(cuts)]
    xs, ys = list(map(len, texts)), np.diff([0, *ends]).tolist()
    assert min(ys) > 0
    margins = (settings.get(f"block_crossatt_{side}_tokens", 0) for side in ("past", "future"))
    shifted = [place + 1000 * ((k + parity) % 2) for k, length in enumerate(xs) for place in range(length)]
    whole = np.ones((sum(ys), sum(xs)), bool)
    return {
        "text_token": np.concatenate(texts),
        "audio_token": audio[: ends[-1]],
        "crossatt_mask": blocks(ys, xs, *margins) if settings.get("block_crossatt_mask", True) else whole,
        "encoder_mask": np.ones((sum(xs), sum(xs)), bool),
        "x_mask": [True] * sum(xs),
        "y_mask": [True] * sum(ys),
        "stop_token": stops(ys),
        "text_stop_token": stops(xs),
        "x_len": sum(xs),
        "y_len": sum(ys),
        "text_rel_pos": places(xs),
        "audio_rel_pos": places(ys),
        "segments": list(zip([0, *ends], ends, strict=False)),
        **({"crossatt_rel_pos": shifted} if settings.get("alternate_crossatt_pos") else {}),
    }


def assert_finishes_as(ds, stored, wanted, stop_dtype):
    for framework in FRAMEWORKS:
        batch = finish_in(framework, ds, stored)
        assert batch.keys() == wanted[0].keys()
        for key, got in batch.items():
            dtype = "bool" if "mask" in key else stop_dtype if "stop" in key else "int64"
            dtype = "float32" if key in ("audio_token", "abs_style_intensity") else dtype
            assert got.dtype == (dtype.replace("int64", "int32") if framework == "jax" else dtype), key
            for i, want in enumerate(wanted):
                assert_collated(got[i], want[key], key)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"bos": False, "num_stop_tokens": 3, "abs_style_intensity": True},
        {"eos": False, "random_text_segment": True},
    ],
)
def test_the_plain_collate(tmp_path, tokenizer, settings):
    records = make_records()
    ds, _ = build(
        "tts", write_records(tmp_path / "a.jsonl", records), tmp_path / "out", 4, tokenizer=tokenizer, **settings
    )
    stored, described = every_view(ds)
    drawn_stops = stored.get("stop", np.ones(len(described), int)).tolist()
    pieces = [row[row > 0].tolist() for row in stored.get("pieces", np.zeros((len(described), 1)))]
    assert set(drawn_stops) == set(range(1, 1 + settings.get("num_stop_tokens", 1)))
    assert all(32 <= length <= 256 for lengths in pieces for length in lengths[:-1])
    assert (max(map(len, pieces)) > 1) == ("random_text_segment" in settings)
    draws = zip(described, drawn_stops, pieces, strict=True)
    assert_finishes_as(ds, stored, [plain_collate(record_of(a, records), settings, *d) for a, *d in draws], "int64")


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"block_crossatt_past_tokens": 3, "block_crossatt_future_tokens": 14, "alternate_crossatt_pos": True},
        {"block_crossatt_past_tokens": 50, "merge_endpoints": False, "segment_tokens": (1, 9), "bos": False},
        {"merge_endpoints": False, "segment_tokens": (1, 4)},
        {"block_crossatt_mask": False, "bos": False, "eos": False},
    ],
)
def test_the_segment_collate(tmp_path, tokenizer, settings):
    records = make_records()
    inputs = write_records(tmp_path / "a.jsonl", records)
    ds, summary = build("tts", inputs, tmp_path / "out", tokenizer=tokenizer, segments=True, **settings)
    stored, described = every_view(ds)
    counts = [[len(segment["text_token"]) for segment in about["segments"]] for about in described]
    parities = stored.get("parity", np.zeros(len(counts), int)).tolist()
    assert max(map(len, counts)) > 2
    assert set(parities) == {0, int("alternate_crossatt_pos" in settings)}
    assert summary.counts["clips whose token durations run past their frames"] == 1
    assert summary.dropped["frames past their clip's token durations"] == 5
    draws = zip(described, counts, parities, strict=True)
    assert_finishes_as(ds, stored, [segment_collate(record_of(a, records), settings, *d) for a, *d in draws], "int32")


@pytest.mark.parametrize(("merge", "want"), [(True, [(8, 18), (7, 17)]), (False, [(7, 16), (8, 16), (0, 3)])])
def test_unmerged_endpoints_are_cut_with_the_text(tmp_path, tokenizer, merge, want):
    record = {"audio_latent": np.ones((35, 2)), "text": " ".join(WORDS[:15]), "token_duration": [2] * 17}
    settings = {"segments": True, "segment_tokens": (8, 8), "merge_endpoints": merge, "min_dur": 0}
    ds, _ = build(
        "tts", write_records(tmp_path / "a.jsonl", [record]), tmp_path / "out", tokenizer=tokenizer, **settings
    )
    assert [(len(s["text_token"]), s["end"] - s["start"]) for s in ds.describe(0)["segments"]] == want


def test_gaps_are_log_uniform_and_rounded_half_up():
    lengths = np.array(random_lengths(3_000_000, (8, 384), np.random.default_rng(0)))
    assert (lengths.sum(), lengths[:-1].min(), lengths.max()) == (3_000_000, 8, 384)
    for top in (8, 12, 50, 200):
        assert (lengths <= top).mean() == pytest.approx(np.log((top + 0.5) / 8) / np.log(48), abs=0.007)


@pytest.mark.parametrize("form", ["datasets", "parquet", "npy", "manifest"])
def test_every_form_of_latents_gives_the_same_batch(tmp_path, tokenizer, form):
    records, inputs = make_records((3, 20)), tmp_path / "in"
    if form == "datasets":
        import datasets

        datasets.Dataset.from_list(records).save_to_disk(inputs)
    elif form == "parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(records), inputs := tmp_path / "a.parquet")
    else:
        inputs.mkdir()
        lines = ["path,text,audio_duration,token_duration"]
        for i, record in enumerate(records):
            np.save(inputs / f"{i}.npy", np.asfortranarray(record["audio_latent"]))
            lines.append(f'{i}.npy,{record["text"]},4.5,"{record["token_duration"]}"')
            if form == "npy":
                (inputs / f"{i}.json").write_text(json.dumps(record | {"audio_latent": None}))
        if form == "manifest":
            (inputs := inputs / "list.csv").write_text("\n".join(lines))
    ds, _ = build("tts", inputs, tmp_path / "out", tokenizer=tokenizer, segments=True, segment_tokens=(8, 8))
    assert len(ds) == 2
    for row, (record, counts) in enumerate(zip(records, ([3], [8, 8, 4]), strict=True)):
        batch = ds.finish(ds[row])
        for key, want in segment_collate(record, {}, counts, 0).items():
            assert_collated(batch[key], want, key)


def test_codes_and_chosen_codebooks(tmp_path, tokenizer):
    # The second clip has fewer frames than codebooks, so only the first can tell which axis is time.
    codes = [np.random.default_rng(0).integers(0, 1024, (1, 4, frames)) for frames in (90, 3)]
    records = [{"audio_token": clip, "text": "w1", "audio_duration": 4} for clip in codes]
    inputs = write_records(tmp_path / "a.jsonl", [*records, records[0] | {"audio_token": codes[0] + 1024}])
    ds, summary = build("tts", inputs, tmp_path / "out", tokenizer=tokenizer, quant_layer=[2, 0], codebook_size=1024)
    for row, clip in enumerate(reversed(codes)):
        assert_padded(ds.finish(ds[row])["audio_token"], clip[0, [2, 0]].T)
    assert ds.finish(ds[0])["audio_token"].dtype == np.int64
    assert summary.dropped == {"records with codes other than whole numbers from 0 to 1023": 1}


def test_no_duration_is_guessed(tmp_path):
    """At 75 a second, 900 frames last 12 s. At a guessed 25, they would be dropped."""
    clips = [{"audio_latent": [[0.5]] * frames, "text": "a"} for frames in (10, 300, 900)]
    inputs = write_records(tmp_path / "a.jsonl", [*clips, clips[0] | {"audio_duration": 5}])
    ds, summary = build("tts", inputs, tmp_path / "unknown")
    assert Counter(ds.describe(row)["audio_duration"] for row in range(len(ds))) == {None: 3, 5: 1}
    assert "min_dur and max_dur do not apply" in str(summary)
    ds, _ = build("tts", inputs, tmp_path / "known", framerate=75)
    assert sorted(ds.describe(row)["audio_duration"] for row in range(len(ds))) == [4, 5, 12]


@pytest.mark.parametrize(
    ("recipe", "record"), [("tts", {"audio_token": [1] * 65_536}), ("interleave", {"snac_tokens": [1] * 7 * 65_536})]
)
def test_records_that_are_all_too_long_get_the_limit(tmp_path, recipe, record):
    inputs = write_records(tmp_path / "a.jsonl", [record | {"text": "a", "text_tokens": [1]}])
    with pytest.raises(shardkit.ShardkitError, match="clips of up to 65,535 frames"):
        build(recipe, inputs, tmp_path / "out")


def test_limits_added_tokens_and_columns(tmp_path, tokenizer):
    good = {"audio_latent": [[[1.0] * 8]], "text": "w0 <laugh>", "speaker": 7, "voice": [0.5, 1], "book": "Emma"}
    changes = [
        {"audio_duration": 3.01},
        {"audio_duration": 3.0},
        {"audio_duration": 20.1},
        {"audio_latent": [[1.0] * 7]},
        {"audio_latent": [[float("nan")] * 8]},
        {"audio_latent": [[1.0], [1.0, 2.0]]},
        {"audio_latent": None},
        {"text": " "},
        {"speaker": None},
    ]
    inputs = write_records(tmp_path / "a.jsonl", [good | {"audio_duration": 4} | change for change in changes])
    settings = {"add_text_tokens": ["<laugh>"], "add_columns": ["speaker", "voice", "book"], "latent_dtype": "bfloat16"}
    ds, summary = build("tts", inputs, tmp_path / "out", tokenizer=tokenizer, **settings)
    batch = {key: value.tolist() for key, value in ds.finish(ds[0]).items()}
    assert (batch["text_token"], batch["audio_token"]) == ([BOS, 4, 44, EOS], [[1.0] * 8])
    assert (batch["speaker"], batch["voice"], batch["voice_len"], ds.describe(0)["book"]) == (7, [0.5, 1], 2, "Emma")
    assert (len(ds), len(summary.dropped), set(summary.dropped.values())) == (1, len(changes) - 1, {1})
    with pytest.raises(shardkit.ShardkitError, match=r"no column 'speeker'.*speaker"):
        build("tts", inputs, tmp_path / "other", add_columns="speeker")


@pytest.mark.parametrize("suffix", ["jsonl", "parquet"])
def test_the_last_clip_counts_for_the_type_of_a_column(suffix, tmp_path):
    def clip(**cells):
        return {"audio_latent": [[0.5]], "audio_duration": 4, "text": "a"} | cells

    write_records(tmp_path / f"a.{suffix}", [clip(pace=1, speaker="7")] * 200)
    write_records(tmp_path / f"b.{suffix}", [clip(pace=0.5, speaker="p7")])
    ds, summary = build("tts", tmp_path / f"*.{suffix}", tmp_path / "out", add_columns=["pace", "speaker"])
    found = {(ds.finish(ds[row])["pace"].item(), ds.describe(row)["speaker"]) for row in range(201)}
    assert found == {(1, "7"), (0.5, "p7")} and not summary.dropped
    assert any("speaker is kept as text" in note and f"b.{suffix}" in note for note in summary.notes)


def test_durations_from_words_that_are_spelled_otherwise(tmp_path):
    words = [("oh", 0.4, 0.8), ("twenty", 1.2, 1.6), ("wood", 2.0, 2.4), ("cutters", 2.4, 3.0), ("left", 3.2, 3.6)]
    timed = [{"word": word, "start": start, "end": end} for word, start, end in words]
    record = {"audio_latent": np.ones((100, 2)), "text": "Oh, 20 Woodcutters left.", "word_alignments": timed}
    inputs = write_records(tmp_path / "a.jsonl", [record, record | {"text": "Is my zip up by six?"}])
    tokenizer = word_tokenizer(tmp_path / "tokenizer.json", record["text"].split())
    ds, summary = build(
        "tts", inputs, tmp_path / "out", tokenizer=tokenizer, segments=True, segment_tokens=(1, 1), framerate=25
    )
    first, second, third, fourth = (segment["end"] for segment in ds.describe(0)["segments"])
    assert 20 < first < 50
    assert (second, third, fourth) == (50, 80, 100)
    assert summary.dropped == {"records with timed words that do not match the text": 1}


def test_mel_frames_equal_librosa(tmp_path):
    write_wav(tmp_path / "in/wavs/a.wav", noise(70000), 22050)
    (tmp_path / "in/metadata.csv").write_text('a|Dr. "No|Doctor "Nö\n', encoding="utf-8")
    ds, _ = build("tts", tmp_path / "in", tmp_path / "out")
    signal = np.pad(noise(70000) / 32768, 384, "reflect")
    options = {"n_fft": 1024, "hop_length": 256, "n_mels": 80, "fmax": 8000, "power": 1, "center": False}
    want = np.log(librosa.feature.melspectrogram(y=signal, sr=22050, **options).clip(1e-5)).T
    batch = ds.finish(ds[0])
    np.testing.assert_allclose(batch["audio_token"][: batch["y_len"]], want, atol=1e-3)
    assert (ds.describe(0)["text"], batch["x_len"]) == ('Doctor "Nö', 2 + len('Doctor "Nö'.encode()))


def test_the_corpus_with_buckets(shared, tmp_path):
    folder = shared / "corpus/speech/ljspeech"
    ds, summary = build(
        "tts", folder / "metadata.csv", tmp_path / "out", segments=True, segment_tokens=(1, 1), min_dur=1
    )
    assert (len(ds), summary.failed) == (8, [])
    # The TextGrid of "has never been surpassed." starts its words at these times.
    starts = [segment["start"] * 256 / 22050 for segment in ds.describe(0)["segments"]]
    assert all(min(abs(start - word_s) for start in starts) < 0.006 for word_s in (0.18, 0.52, 0.75))
    assert all(word in page(tmp_path / "out") for word in ("crossatt_mask", "surpassed"))
    loader, rows = shardkit.Loader(ds, tokens_per_batch=2000, buckets=3, epochs=1), []
    for stored in loader:
        batch = ds.finish(stored)
        rows += stored["row"][stored["valid"]].tolist()
        assert batch["y_mask"].size <= 2000
        assert batch["crossatt_mask"].any(2).all() and not batch["crossatt_mask"][~batch["y_mask"]][:, 1:].any()
    assert (sorted(rows), len(loader.shapes)) == (list(range(8)), 3)


def test_new_views_may_change_the_collate(tmp_path, tokenizer):
    inputs, out = write_records(tmp_path / "a.jsonl", make_records()), tmp_path / "out"
    assert build("tts", inputs, out, tokenizer=tokenizer)[0].views == 1
    ds = redraw(out, out := tmp_path / "pieces", 4, random_text_segment=True, piece_tokens=[2, 2], bos=False)
    assert ds.views == 4
    assert_padded(ds.finish(ds.get(1, 3))["text_rel_pos"], [0, 1] * 4)
    stored, _ = every_view(ds)
    assert faults(out, stored, "pieces", (0, 0), 1) == {"pieces"}

    build("tts", inputs, out := tmp_path / "segments", tokenizer=tokenizer, segments=True)
    ds = redraw(out, out := tmp_path / "whole", 2, segment_tokens=[200, 200], alternate_crossatt_pos=True)
    stored, described = every_view(ds)
    assert {len(about["segments"]) for about in described} == {1}
    assert "crossatt_rel_pos" in ds.finish(stored)
    assert faults(out, stored, "segments", (0, 0, 1), 999) == {"segments"}
    assert faults(out, stored, "audio", (0, 0, 0), np.inf) == {"audio"}
    assert faults(out, stored, "text", (0, 0), 99) == {"text"}
