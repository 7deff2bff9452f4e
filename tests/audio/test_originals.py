"""The originals' own configs and records: they are taken, and any difference in meaning is told."""

import json

import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit import UsageError, builders
from shardkit.builders._config import load_settings, warnings_for
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.tts.settings import TtsSettings
from shardkit.builders._sources.finding import catalogue
from tests.support.clips import build, word_tokenizer, write_records

LATENT = {"audio_latent": [[0.5]] * 100}
CODES = {"snac_tokens": [5] * 70}


def warnings(summary):
    return " ".join(note for note in summary.notes if note.startswith("Warning"))


def test_a_reserve_config(tmp_path):
    (config := tmp_path / "a.yaml").write_text("data:\n  text_span_budget: 38\nmodel:\n  size_per_head: 64\n")
    assert load_settings(ReserveSettings, config, {}) == ReserveSettings()
    assert warnings_for(ReserveSettings, config, {}) == [
        "the config omits use_audio_token_prob, so it is 0.5 here and 1.0 in the original. "
        "For that, add --set use_audio_token_prob=1.0."
    ]
    assert not warnings_for(ReserveSettings, config, {"use_audio_token_prob": 1})
    config.write_text("mask_rate: 0.2")  # not in the original's layout
    assert not warnings_for(ReserveSettings, config, {})


def test_the_summary_has_a_configs_warnings(tmp_path):
    from shardkit.builders._demo import make_videos

    make_videos(tmp_path / "in", count=1, seconds=14)
    (config := tmp_path / "a.yaml").write_text("data:\n  num_segments: 2\nmodel:\n  output_grid: [2, 3]\n")
    summary = builders.build(tmp_path / "in", tmp_path / "out", config=config, workers=0)
    assert "--set text_span_budget=auto" in warnings(summary)


def test_a_dalle_config(tmp_path):
    (config := tmp_path / "a.json").write_text(
        json.dumps({"tokenizer": "multimodal", "image_height": 16, "image_width": 16})
    )
    Image.new("RGB", (16, 16)).save(tmp_path / "a.png")
    table = write_records(tmp_path / "a.jsonl", [{"path": "a.png", "text": "black", "codes": [3]}])
    assert builders.build(table, tmp_path / "out", recipe="dalle", config=config, workers=0).rows == 1


def test_both_of_linas_collates_in_one_config(tmp_path):
    plain, segments = {"bos": False, "num_stop_tokens": 3}, {"bos": True, "alternate_crossatt_pos": True}
    (config := tmp_path / "a.json").write_text(json.dumps({"collate_args": plain, "segments_args": segments}))
    assert load_settings(TtsSettings, config, {}) == TtsSettings(**plain)
    assert load_settings(TtsSettings, config, {"segments": True}) == TtsSettings(segments=True, **segments)


def test_quant_layer_does_nothing_to_latents(tmp_path):
    table = write_records(tmp_path / "a.jsonl", [{**LATENT, "text": "a"}])
    ds, summary = build("tts", table, tmp_path / "a", quant_layer=[0, 1])
    plain, _ = build("tts", table, tmp_path / "b")
    assert ds.settings == plain.settings and any("quant_layer" in note for note in summary.notes)


def test_duration_path_is_joined_row_for_row(tmp_path, monkeypatch):
    import datasets

    monkeypatch.setattr(catalogue, "PART_BYTES", 300)
    datasets.Dataset.from_list([{**LATENT, "text": "ab"}] * 40).save_to_disk(tmp_path / "main", num_shards=3)
    extra = datasets.Dataset.from_list(
        [{"audio_duration": 4 + i / 10, "token_duration": [i, 99 - i]} for i in range(40)]
    )
    extra.save_to_disk(tmp_path / "extra", num_shards=7)
    ds, _ = build("tts", tmp_path / "main", tmp_path / "a", segments=True, duration_path=str(tmp_path / "extra"))
    assert [ds.describe(row)["audio_duration"] for row in range(len(ds))] == list(extra["audio_duration"])
    extra.select(range(39)).save_to_disk(tmp_path / "short")
    with pytest.raises(UsageError, match="have 40 readable records and duration_path has 39"):
        build("tts", tmp_path / "main", tmp_path / "b", duration_path=str(tmp_path / "short"))


def test_which_text_each_recipe_takes(tmp_path):
    table = write_records(tmp_path / "a.jsonl", [{**LATENT, **CODES, "text": "asked", "answer_text": "answered"}])
    tokenizer = word_tokenizer(tmp_path / "t.json", ["asked", "answered"])
    for recipe, column, text in (("tts", "text", "asked"), ("interleave", "answer_text", "answered")):
        ds, summary = build(recipe, table, tmp_path / recipe, tokenizer=tokenizer)
        assert (ds.describe(0)["text"], summary.counts[f"texts from the column {column}"]) == (text, 1)


def test_a_structural_token_in_the_text_is_told_of_and_the_advice_works(tmp_path):
    table = write_records(tmp_path / "a.jsonl", [{**LATENT, "text": "ha [MASK]", "audio_duration": 4}])
    settings = {"tokenizer": word_tokenizer(tmp_path / "t.json", ["ha"], first=["[MASK]"]), "bos": False, "eos": False}
    assert "[MASK] is spelled out" in warnings(build("tts", table, tmp_path / "a", **settings)[1])
    ds, summary = build("tts", table, tmp_path / "b", add_text_tokens=["[MASK]"], **settings)
    assert ds[0]["text"][:2].tolist() == [2, 0] and not warnings(summary)


def test_frames_outrank_seconds_once_their_rate_is_stated(tmp_path):
    word = {"word": "a", "tokens": [9], "start": 0.1, "end": 0.2, "start_frame": 4, "end_frame": 6}
    table = write_records(tmp_path / "a.jsonl", [{**CODES, "word_alignments": [word]}])
    ds, summary = build("interleave", table, tmp_path / "a")
    assert ds.get(0, 0)["words"][0].tolist() == [1, 2, 1] and "set alignment_rate_hz" in warnings(summary)
    ds, summary = build("interleave", table, tmp_path / "b", alignment_rate_hz=11.71875)
    assert ds.get(0, 0)["words"][0].tolist() == [4, 6, 1] and not warnings(summary)


@pytest.mark.parametrize(("keep_pauses", "audio_frames"), [(True, 8), (False, 6)])
def test_empty_tokens_do_not_cost_the_record(tmp_path, keep_pauses, audio_frames):
    words = [
        {"word": "a", "tokens": tokens, "start_frame": at, "end_frame": at + 2} for at, tokens in ((0, [9]), (2, []))
    ]
    records = [{**CODES, "text_tokens": [], "answer_text": "a"}, {**CODES, "word_alignments": words}]
    table = write_records(tmp_path / "a.jsonl", records)
    ds, summary = build("interleave", table, tmp_path / "a", alignment_rate_hz=11.71875, keep_pauses=keep_pauses)
    batch = ds.finish(next(iter(shardkit.Loader(ds, batch_size=2, shuffle=False))), text_ratio=1.0)
    assert batch["is_audio_mask"].sum(1).tolist() == [70, 7 * audio_frames] and not summary.dropped
    assert "empty list of tokens" in warnings(summary)


def test_a_reshaped_whisper_is_told_of(tmp_path):
    states = np.arange(12.0).reshape(1, 4, 3)
    table = write_records(tmp_path / "a.jsonl", [{**CODES, "text_tokens": [9], "whisper": states}])
    ds, summary = build("interleave", table, tmp_path / "a")
    assert 'batch["whisper"][:, None]' in warnings(summary)
    np.testing.assert_array_equal(ds[0]["whisper"][None, :4], states)
