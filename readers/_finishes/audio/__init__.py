"""`audio`: a waveform with a fresh speed, gain and noise, as a model's features, with its labels."""

from collections.abc import Mapping, Sequence
from typing import Any

from shardkit import ops
from shardkit.readers._finishes._filler import IGNORED, unless_filler
from shardkit.readers._finishes._host import is_on_host
from shardkit.readers._finishes._specaugment import hidden
from shardkit.readers._finishes._targets import target
from shardkit.readers._finishes._types import Tensor
from shardkit.readers._finishes.audio import draws, extractors
from shardkit.readers._finishes.audio.sounds import Sounds, stored_sounds

_ONE_OUTPUT = 400  # the fewest samples of which wav2vec 2.0 and its kin make an output


def finish(
    stored: Mapping[str, Tensor],
    settings: Mapping[str, Any],
    dtype: str,
    features: str | None = None,
    normalize: bool | None = None,
    attention_mask: bool | None = None,
    bands: int | None = None,
    speeds: Sequence[float] = (0.9, 1.0, 1.1),
    gain_db: float = 6.0,
    noise: Mapping[str, Tensor] | None = None,
    snr_db: Sequence[float] = (10.0, 20.0),
    noise_share: float = 0.5,
    specaugment: bool = True,
    time_masks: int = 1,
    time_mask_frames: int = 100,
    time_mask_share: float = 0.2,
    band_masks: int = 1,
    band_mask_share: float = 27 / 80,
) -> dict[str, Any]:
    """docs/recipes/audio.md explains the options."""
    seed, rate = stored["seed"], settings["sample_rate"]
    extractor = extractors.chosen(settings, features, normalize=normalize, attention_mask=attention_mask, bands=bands)
    batch, least = _labels(stored, settings)
    may_slow = not ("unaugmented" in stored or (is_on_host(seed) and (seed < 0).all()))
    sounds = draws.at_drawn_speed(stored_sounds(stored), seed, speeds, settings["window_samples"], least, may_slow)
    if noise is not None:
        sounds = draws.with_noise(sounds, seed, rate, noise, snr_db, noise_share)
    values, lengths = extractors.extracted(draws.with_gain(sounds, seed, gain_db), extractor, rate)
    is_waveform = extractor["features"] == "waveform"
    if specaugment and not is_waveform:
        masks = time_masks, time_mask_frames, time_mask_share, band_masks, band_mask_share
        is_hidden = ops.transpose(hidden(seed, lengths, (values.shape[2], values.shape[1]), *masks), (0, 2, 1))
        usual = 0 if extractor["normalize"] else Sounds(values, lengths).mean(values)
        values = ops.where(is_hidden, usual, values)
    # CTC ignores no row: one without labels teaches the model to say nothing. So filler loses its labels only where a
    # mask can take its outputs too. For a model that wants no mask, that of a real example hides nothing.
    hides_filler = is_waveform and "tokens" in stored and "valid" in stored and attention_mask is not False
    if hides_filler:
        batch["labels"] = unless_filler(batch["labels"], stored)
        lengths = lengths if extractor["attention_mask"] else ops.clip(lengths, values.shape[1])
        lengths = unless_filler(lengths, stored, _ONE_OUTPUT - 1)
    if hides_filler or extractor["attention_mask"]:
        batch["attention_mask"] = ops.astype(Sounds(values, lengths).is_real, "int32")
    key = "input_features" if extractor["features"] == "fbank" else "input_values"
    return {key: ops.astype(values, dtype), **batch}


def _labels(stored: Mapping[str, Tensor], settings: Mapping[str, Any]) -> tuple[dict[str, Tensor], Tensor]:
    """The keys of the labels, and the fewest samples that each example needs."""
    if "tokens" not in stored:
        return target(stored, settings), settings["sample_rate"] // 40
    ids, count = ops.astype(stored["tokens"], "int64"), stored["tokens/length"][:, None]
    is_label = ops.arange(ids.shape[1], like=ids) < count
    blanks = ((ids[:, 1:] == ids[:, :-1]) & is_label[:, 1:]).sum(1)[:, None]  # one between two equal labels
    stride, margin = settings["ctc_samples"]
    return {"labels": ops.where(is_label, ids, IGNORED)}, (count + blanks) * stride + margin


FINISHES = {"audio": finish}
