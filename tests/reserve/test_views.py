"""The masking, against a slow plain version and the model's invariants; and the settings."""

import numpy as np
import pytest

from shardkit import UsageError
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.speech import shorten
from shardkit.builders._recipes.reserve.vocabulary import AUDIOSPAN, LTOVPOOL, MASK, MASKAUDIO, Vocabulary
from tests.support.reserve import drawn, faults, recipe, spoken_row

POOL = np.random.default_rng(0).integers(10, 280, 5000)
HOP_S, WINDOW_S = 588 / 22050, 1536 / 22050


def batch(counts=12, views=20, speeds=1, **settings):
    made = recipe(POOL, **settings)
    row = spoken_row(made, counts, np.random.default_rng(1), speeds)
    return made, row, drawn(made, row, views)


def plain_spans(row, audio_start):
    """Each span's (token, time) pairs and its extent, a token at a time."""
    spans, extents, offset_s = [], [], 0.0
    timed = zip(row.values["tokens"].tolist(), row.values["token_s"].tolist(), strict=True)
    for starts, count, duration_s in zip(
        audio_start, row.values["token_counts"], row.values["duration_s"], strict=True
    ):
        own = [(start * HOP_S - WINDOW_S / 2, (start + 60) * HOP_S + WINDOW_S / 2) for start in starts.tolist()]
        groups = [[], [], []]
        for token, time_s in (next(timed) for _ in range(count)):
            groups[np.argmin([abs(sum(extent) / 2 - time_s) for extent in own])].append((token, time_s + offset_s))
        spans += groups
        extents += [(a + offset_s, b + offset_s) for a, b in own]
        offset_s += float(duration_s)
    return spans, extents


def plain_widened(spans, extents, masked, borrow_order, widen_order):
    spans = [list(span) for span in spans]
    for widening, sides in enumerate((borrow_order, widen_order)):
        for side in sides:
            for mask in masked:
                if not 0 <= mask + side < 48 or mask + side in masked or len(spans[mask + side]) < 2:
                    continue
                other = spans[mask + side]
                gap_s = other[0][1] - extents[mask][1] if side == 1 else extents[mask][0] - other[-1][1]
                if gap_s < 0.125 if widening else not spans[mask]:
                    spans[mask] = [*spans[mask], other.pop(0)] if side == 1 else [other.pop(), *spans[mask]]
    return [[token for token, _ in span] for span in spans]


def spans_in(stored, view, key, first_row):
    """What a stream says each audio span holds, with masks filled in from text_spans. None stands for audio."""
    spans = [[] for _ in range(48)]
    for token, span, pointer in zip(
        *(stored[key + s][view].ravel() for s in ("", "/audio_ptr", "/text_ptr")), strict=True
    ):
        if token == MASK:
            assert first_row <= pointer < first_row + 12
            spans[span] = [int(t) for t in stored["text_spans"][view, pointer] if t]
        elif token == AUDIOSPAN:
            spans[span] = None
        elif token > 9:
            spans[span].append(int(token))
    return spans, stored[f"{key}/audio_ptr"][view][stored[key][view] == MASK].tolist()


def test_masks_agree_with_a_plain_version():
    counts = [0, 3, 14, 0, 0, 9, 2, 12, 12, 1, 5, 13, 4, 0, 11, 6]
    _, row, stored = batch(counts, 150, speeds=np.array([1, 1, 1, 2] * 4))
    orders, beside, as_text, widened = [(1, -1), (-1, 1)], 0, 0, 0
    for view in range(150):
        spans, extents = plain_spans(row, stored["audio_start"][view])
        said = plain_widened(spans, extents, [], (), ())
        found, masked = spans_in(stored, view, "text2audio", 0)
        assert found in [plain_widened(spans, extents, masked, a, b) for a in orders for b in orders]
        widened += found != said
        found, masked = spans_in(stored, view, "audio2text", 12)
        for span in range(48):
            if span in masked:
                assert found[span] == said[span]
            elif span - 1 in masked or span + 1 in masked:
                assert found[span] in (None, said[span])
                beside, as_text = beside + 1, as_text + (found[span] is not None)
            else:
                assert found[span] is None
    assert widened > 100 and as_text / beside == pytest.approx(0.8, abs=0.03)


def test_audio_cuts_are_spread_as_the_original_spreads_them():
    gaps = np.random.default_rng(0).random((50_000, 4))
    expected = np.floor(8 * gaps.cumsum(1) / gaps.sum(1, keepdims=True))[:, :3].mean(0) + np.array([0, 60, 120])
    assert batch(views=200)[2]["audio_start"].mean((0, 1)) == pytest.approx(expected, abs=0.08)


@pytest.mark.parametrize("tokens", [0, 1, 30, 48, 200])
def test_rows_of_any_length_keep_their_masks_runs_and_pools(tokens):
    made, _, stored = batch(tokens, 40)
    assert faults(made, stored) == {}
    assert ((stored["text2audio"] == MASKAUDIO).sum((1, 2)) == 12).all()
    assert ((stored["audio2text"] == MASK).sum((1, 2)) == 12).all()
    assert ((stored["audio2text"] == AUDIOSPAN).sum(2) % 6 == 0).all()
    assert ((stored["audio_text_matching"] == LTOVPOOL).sum((1, 2)) == 16).all()
    if tokens >= 48:
        assert stored["text2audio"].all() and stored["audio2text"].all(2).mean() > 0.3
        worded = ~(stored["audio_text_matching"] == AUDIOSPAN).any((1, 2))
        assert (stored["audio_text_matching"][worded][..., ::40] == LTOVPOOL).all()


def test_shortening_starts_from_both_ends():
    ids = [20, 21, 22, 23, MASK, 24, 25, 26, 27]
    stream = np.array([ids, [0, 0, 0, 0, 1, 2, 2, 2, 2], [-1, -1, -1, -1, 0, -1, -1, -1, -1]])
    assert shorten(stream, 4, None)[0].tolist() == [22, 23, MASK, 24]
    assert shorten(stream[:, 3:], 3, None)[0].tolist() == [MASK, 24, 25]


def test_matching_holds_the_header_then_words_or_audio():
    _, row, stored = batch(2, 1, use_audio_token_prob=0)
    words = [token for pair in row.values["tokens"].reshape(16, 2).tolist() for token in (LTOVPOOL, *pair)]
    assert np.trim_zeros(stored["audio_text_matching"][0, 0]).tolist() == [1, 50, 51, 52, 2, *words]
    _, _, stored = batch(2, 1, use_audio_token_prob=1, max_text_seq_len=306)
    assert np.trim_zeros(stored["audio_text_matching"][0, 0]).tolist() == [1, 50, *([LTOVPOOL] + [AUDIOSPAN] * 18) * 16]
    assert stored["audio_text_matching/audio_ptr"][0, 0, :10].tolist() == [-1, -1, 0, 0, 0, 0, 0, 0, 0, 1]
    assert (stored["random_text"] > 0).sum() == 306


def test_random_text_with_its_spans_put_back_is_the_pools_text():
    _, _, stored = batch(filter_span_tokens=False)
    ring = "".join(map(chr, np.tile(POOL, 2)))
    for ids, pointers, spans in zip(
        stored["random_text"], stored["random_text/text_ptr"], stored["text_spans"], strict=True
    ):
        pieces = [
            spans[pointer] if token == MASK else [token] for token, pointer in zip(ids[0], pointers[0], strict=True)
        ]
        assert "".join(chr(token) for piece in pieces for token in piece if token) in ring


def test_random_text_spans_are_filtered_and_plain_ones_preferred():
    tokenizer = Vocabulary(recipe().assets).tokenizer
    [one], [comma] = tokenizer.encode(["one"])[0], [tokenizer.token_id(",")]
    made = recipe(([one] * 200 + [one, comma] * 100) * 10)
    stored = drawn(made, spoken_row(made, 5, np.random.default_rng(0)), 60)
    assert set(stored["text_spans"][:, 24:].ravel()) == {0, one}
    assert (stored["random_text"] == comma).sum() / (stored["random_text"] > 9).sum() > 0.27  # 0.25 before masking


@pytest.mark.parametrize(
    ("settings", "mean"), [({}, 6.23), ({"use_v1_stats": True}, 6.9), ({"train_fns": "gs://b/ytt180m/{}"}, 6.9)]
)
def test_span_lengths_of_random_text(settings, mean):
    spans = batch(views=100, filter_span_tokens=False, **settings)[2]["text_spans"][:, 24:]
    assert (spans > 0).sum(2).mean() == pytest.approx(mean, abs=0.15)


def test_shapes_follow_the_settings():
    made, _, stored = batch(
        num_text2audio_seqs=2, num_audio2text_seqs=3, num_text_seqs=2, mask_rate=0.15, num_segment_groups=4,
        text_span_budget="auto", text_span_length=9, lang_seq_len=100, seq_len=1000,
    )  # fmt: skip
    assert faults(made, stored) == {}
    shapes = [stored[key].shape[1:] for key in ("text2audio", "audio2text", "random_text", "text_spans")]
    assert shapes == [(8, 100), (12, 100), (2, 1000), (5 * 7 + 2 * 31, 9)]
    assert "random_text" not in batch(num_text_seqs=0)[2]


def test_any_accepted_settings_give_sound_views():
    rng, accepted = np.random.default_rng(0), 0
    choices = {
        "num_segments": [1, 2, 6, 16, 48], "num_segment_groups": [1, 2], "num_audio_subsegments": [1, 3, 4],
        "audio_seq_length": [1, 47], "audio_token_length": [1, 6], "mask_rate": [0, 0.1, 0.25, 0.5, 1],
        "num_text2audio_seqs": [0, 1, 2], "num_audio2text_seqs": [0, 1, 2], "num_text_seqs": [0, 1, 3],
        "lang_seq_len": [8, 30, 160], "seq_len": [40, 640], "max_text_seq_len": [None, 1, 40],
        "text_span_budget": ["auto", 0, 1, 38], "text_span_length": [1, 15], "use_audio_token_prob": [0, 0.5],
        "output_grid": [[1, 1]],
    }  # fmt: skip
    while accepted < 150:
        settings = {name: options[rng.integers(len(options))] for name, options in choices.items()}
        try:
            made = recipe(POOL[: rng.choice([0, 3, 5000])], **settings)
        except UsageError:
            continue
        accepted += 1
        counts = rng.integers(0, rng.choice([1, 15, 90]), settings["num_segments"])
        assert faults(made, drawn(made, spoken_row(made, counts, rng), 4)) == {}, settings


def first(array, token):
    return tuple(np.argwhere(array == token)[0])


@pytest.mark.parametrize(
    ("key", "stream", "token", "value", "fault"),
    [
        ("text2audio", "text2audio", MASKAUDIO, 20, "not in pairs"),
        ("text2audio", "text2audio", MASK, 0, "follows padding"),
        ("text2audio/text_ptr", "text2audio", MASK, 13, "rows of text_spans"),
        ("text2audio/audio_ptr", "text2audio", MASK, 30, "outside its group"),
        ("text2audio/text_ptr", "text2audio", 0, 0, "not -1 on padding"),
        ("audio2text", "audio2text", AUDIOSPAN, 20, "run is broken"),
        ("audio2text", "audio2text", MASK, 20, "rows of text_spans"),
        ("audio_text_matching", "audio_text_matching", LTOVPOOL, 20, "one LTOVPOOL"),
        ("audio_text_matching/audio_ptr", "audio_text_matching", LTOVPOOL, 9, "outside its segment"),
        ("random_text", "random_text", MASK, AUDIOSPAN, "another stream"),
        ("random_text/text_ptr", "random_text", MASK, 25, "rows of text_spans"),
        ("text_spans", "text_spans", 0, 9999, "not in the tokenizer"),
        ("audio_start", "audio_start", 2, 30, "overlap"),
        ("mel_scale", "mel_scale", 1, np.nan, "finite"),
        ("speed", "speed", 1, 0, "is 0"),
        ("video_src_index", "video_src_index", 1, 32, "too high"),
    ],
)
def test_check_finds_each_fault_in_its_row(key, stream, token, value, fault):
    made, _, stored = batch(views=3)
    stored[key][1][first(stored[stream][1], token)] = value
    found = faults(made, stored)
    assert any(fault in text for _, text in found) and all(rows == [1] for rows in found.values())


def test_check_finds_a_span_that_is_masked_twice():
    made, _, stored = batch(views=1, num_text2audio_seqs=2)
    for part in ("", "/audio_ptr"):
        stored["text2audio" + part][0, 2:] = stored["text2audio" + part][0, :2]
    assert ("text2audio", "two sequences mask the same span") in faults(made, stored)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"mask_rate": 0.6}, "mask_rate 0.6 is too high"),
        ({"num_segments": 5}, "must divide"),
        ({"fft_hop_length": 294}, "set spec_size=376"),
        ({"audio_seq_length": 63}, "over spec_size"),
        ({"vit_patch_size": 14}, "pixels=exact"),
        ({"lang_seq_len": 23}, "24 masks"),
        ({"seq_len": 303}, "needs 304 tokens"),
        ({"max_text_seq_len": 641}, "over seq_len"),
        ({"random_scale_min": 1.2}, "over random_scale_max"),
        ({"mask_rate": 0, "num_text_seqs": 0}, "mask nothing"),
        ({"output_grid": [512, 512]}, "over 1 GiB"),
        ({"text_span_budget": "some"}, "whole number or one of auto"),
    ],
)
def test_contradictory_settings_are_refused(settings, message):
    with pytest.raises(UsageError, match=message):
        ReserveSettings(**settings)


def test_shapes_that_the_original_model_refuses_are_named():
    assert ReserveSettings().model_conflicts() == []
    [conflict] = ReserveSettings(output_grid=(18, 32)).model_conflicts()
    assert "seq_len of 1312" in conflict
