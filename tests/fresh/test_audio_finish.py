"""The features and the draws of the audio recipe, against torchaudio and the extractors of transformers."""

from functools import partial
from itertools import islice

import jax
import numpy as np
import pytest
import soundfile
import torch
import torchaudio
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from transformers import ASTFeatureExtractor, Speech2TextFeatureExtractor, Wav2Vec2FeatureExtractor

import shardkit
from shardkit import UsageError
from tests.support.audio import PLAIN, RATE, audio, hiss, table_of, tone
from tests.support.fresh import first_batch, in_each_framework

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit", "ignore:At least one mel filter")


@pytest.fixture(scope="module")
def speech(shared):
    """Real speech, and a real sound with digital silence. The shorter comes first, as in a shard."""
    said = soundfile.read(shared / "corpus/speech/61-70968-0000.flac", dtype="float32")[0]
    bark = soundfile.read(shared / "corpus/sounds/1-100032-A.ogg", dtype="int16")[0]
    return [bark[90_000:120_000:3] / np.float32(32768), said[8000:27001]]


@pytest.fixture(scope="module")
def ds(speech, tmp_path_factory):
    return audio(table_of(tmp_path_factory.mktemp("said"), speech, text=["woof", "he began"]))


@pytest.fixture(scope="module")
def noises(tmp_path_factory):
    """A stored batch of windows: a hum that is much shorter than the speech, a whistle, and silence."""
    sounds = [tone(250, 1600), tone(3000, RATE), np.zeros(RATE)]
    return first_batch(audio(table_of(tmp_path_factory.mktemp("noise"), sounds), audio_encoding="wave8"))


def evaluated(ds, **options):
    return in_each_framework(partial(ds.finish, **options), first_batch(ds, augment=False))


def test_the_waveform_is_normalised_over_its_true_length_and_has_a_mask_only_on_request(ds, speech):
    for batch in evaluated(ds):
        assert batch.pop("attention_mask", np.ones(1)).all()  # which compiled code has, in case there is filler
        assert batch.keys() == {"input_values", "labels", "row", "view", "valid"}
        for values, samples in zip(batch["input_values"], speech, strict=True):
            theirs = Wav2Vec2FeatureExtractor()(samples, sampling_rate=RATE).input_values[0]
            np.testing.assert_allclose(values, np.pad(theirs, (0, len(values) - len(samples))), atol=2e-5)
    assert "attention_mask" not in ds.finish(first_batch(ds))
    masked = ds.finish(first_batch(ds, augment=False), attention_mask=True)
    assert masked["attention_mask"].sum(1).tolist() == list(map(len, speech))


def test_the_filter_banks_are_those_of_torchaudio_and_of_the_extractors(ds, speech):
    for batch in evaluated(ds, features="fbank", normalize=False, bands=40):
        for values, mask, samples in zip(batch["input_features"], batch["attention_mask"], speech, strict=True):
            theirs = torchaudio.compliance.kaldi.fbank(torch.tensor(samples)[None] * 32768, num_mel_bins=40)
            np.testing.assert_allclose(values[mask == 1], theirs, atol=0.01)
    found = ds.finish(first_batch(ds, augment=False), features="fbank")
    padding = {"padding": "max_length", "max_length": found["attention_mask"].shape[1], "return_tensors": "np"}
    for key, theirs in Speech2TextFeatureExtractor()(speech, sampling_rate=RATE, **padding).items():
        np.testing.assert_allclose(found[key], theirs, atol=0.002)
    theirs = ASTFeatureExtractor()(speech, sampling_rate=RATE, return_tensors="np").input_values
    for batch in evaluated(ds, features="ast"):
        np.testing.assert_allclose(batch["input_values"], theirs, atol=0.01 / (2 * 4.569))


@pytest.mark.parametrize("rate", [8000, 22050])
def test_an_ast_of_other_sizes_gets_what_its_own_extractor_gives(rate, tmp_path):
    extractor = ASTFeatureExtractor(sampling_rate=rate, num_mel_bins=24, max_length=50, mean=-2.0, std=3.0)
    extractor.save_pretrained(tmp_path)
    soundfile.write(tmp_path / "a.wav", samples := hiss(rate), rate)
    ds = audio(tmp_path / "a.wav", processor=str(tmp_path))
    found = ds.finish(first_batch(ds, augment=False, window_position=0))["input_values"]
    np.testing.assert_allclose(found, extractor(samples, sampling_rate=rate).input_values, atol=1e-3)


@pytest.mark.parametrize("speeds", [(0.9, 1, 1.1), (0.5, 0.75, 2)])
def test_each_speed_is_drawn_as_often_and_resamples_as_torchaudio_does(ds, speech, speeds):
    samples, counts = torch.tensor(speech[1]), dict.fromkeys(speeds, 0)
    theirs = {speed: torchaudio.functional.speed(samples, RATE, speed)[0] for speed in speeds}
    batch = ds.finish(first_batch(ds.select([1]), 90), **PLAIN | {"speeds": speeds}, attention_mask=True)
    for values, length in zip(batch["input_values"], batch["attention_mask"].sum(1), strict=True):
        (speed,) = (speed for speed in speeds if len(theirs[speed]) == length)
        np.testing.assert_allclose(values, np.pad(theirs[speed], (0, len(values) - length)), atol=1e-5)
        counts[speed] += 1
    assert min(counts.values()) > 18


def test_a_window_is_full_at_every_speed(tmp_path):
    ds = audio(table_of(tmp_path, [tone(1000, RATE)]), window_seconds=0.5)
    batch = ds.finish(first_batch(ds, 30), attention_mask=True)
    assert batch["attention_mask"].all() and np.abs(batch["input_values"][:, -30:]).max(1).min() > 1
    assert set(2 * np.abs(np.fft.rfft(batch["input_values"])).argmax(1)) == {900, 1000, 1100}


@pytest.mark.parametrize(("features", "needed"), [("waveform", 320 * 16 + 80), ("fbank", 640 * 17 + 400)])
def test_a_faster_speed_never_leaves_too_few_outputs_for_the_labels(features, needed, tmp_path):
    ds = audio(
        table_of(tmp_path, [hiss(needed), hiss(needed * 12 // 10)], text=["all too wells"] * 2), features=features
    )
    batch = ds.finish(first_batch(ds, 60), attention_mask=True)
    lengths = batch["attention_mask"].sum(1)
    assert [len(set(lengths[batch["row"] == row])) for row in (0, 1)] == [2, 3]
    outputs = (lengths - 80) // 320 if features == "waveform" else ((lengths - 1) // 2 - 1) // 2
    uniform, labels = torch.zeros(99, 60, 32).log_softmax(2), torch.tensor(batch["labels"])
    assert torch.ctc_loss(uniform, labels.clamp(0), outputs.tolist(), [13] * 60).isfinite().all()


def test_the_gain_is_even_in_decibels(ds):
    stored = first_batch(ds, 100)
    plain, louder = (ds.finish(stored, **PLAIN | {"gain_db": most})["input_values"] for most in (0, 6))
    gains_db = np.sort(20 * np.log10(louder.std(1) / plain.std(1)))
    assert np.abs(gains_db - np.linspace(-6, 6, 100)).max() < 1.8 and np.abs(gains_db).max() <= 6


def test_noise_loops_over_the_true_length_at_the_drawn_ratio(ds, speech, noises):
    stored, length = first_batch(ds.select([1]), 120), len(speech[1])
    added = ds.finish(stored, **PLAIN, noise=noises, snr_db=(5, 15), noise_share=0.75)["input_values"]
    assert not added[:, length:].any()
    added = added[:, :length] - speech[1]
    added = added[added.any(1)]  # a third of the noises is silence
    assert 45 < len(added) < 75
    ratios_db = 10 * np.log10((speech[1] ** 2).sum() / (added**2).sum(1))
    assert 4.99 < ratios_db.min() < 6 and 14 < ratios_db.max() < 15.01
    assert set(np.abs(np.fft.rfft(added[:, -RATE:])).argmax(1)) == {250, 3000}
    np.testing.assert_allclose(added[:, -2000:].std(1), added[:, :2000].std(1), rtol=0.05)


def test_noise_at_another_rate_is_refused_also_under_jit(ds, tmp_path):
    noise = first_batch(audio(table_of(tmp_path, [tone(250, RATE)]), sample_rate=8000))
    for finish in (ds.finish, jax.jit(ds.finish)):
        with pytest.raises(UsageError, match="--set sample_rate=16000"):
            finish(first_batch(ds), noise=noise)


@pytest.mark.parametrize("features", ["fbank", "ast"])
def test_specaugment_hides_runs_within_the_sound(ds, features):
    stored, options = first_batch(ds, 20), {"features": features, "attention_mask": True}
    plain, masked = ds.finish(stored, **options, specaugment=False), ds.finish(stored, **options)
    key = "input_values" if features == "ast" else "input_features"
    is_hidden, is_real = plain[key] != masked[key], plain["attention_mask"] == 1
    assert not masked[key][is_hidden].any() and not is_hidden[~is_real].any()
    frames = (masked[key] == 0).all(2) & is_real
    assert frames.any(1).mean() > 0.7 and (frames.sum(1) <= is_real.sum(1) // 5).all()
    assert (is_hidden | ~is_real[..., None] | (masked[key] == 0)).all(1).any(1).mean() > 0.7


def test_evaluation_draws_nothing(ds, noises):
    stored = first_batch(ds, augment=False)
    for features in ("waveform", "fbank"):
        drawn = ds.finish(stored, features=features, normalize=False, noise=noises, noise_share=1)
        plain = ds.finish(stored, **PLAIN | {"features": features}, specaugment=False)
        key = next(iter(plain))
        np.testing.assert_allclose(drawn[key], plain[key], atol=1e-5 * (features == "fbank"))


def test_evaluation_adds_no_padding_for_a_slower_speed(ds):
    stored = first_batch(ds, augment=False)
    for batch in in_each_framework(ds.finish, stored):
        assert batch["input_values"].shape == stored["audio"].shape
    example = ds.get(1, seed=int(stored["seed"][1]))
    assert ds.finish(example)["input_values"].shape == example["audio"].shape


def test_the_draws_are_fresh_equal_in_each_framework_and_the_same_after_a_resume(ds, noises):
    loader, resumed = shardkit.Loader(ds, 2, shuffle=False), shardkit.Loader(ds, 2, shuffle=False)
    first, _ = islice(loader, 2)
    resumed.load_state_dict(loader.state_dict())
    stored, again = next(iter(loader)), next(iter(resumed))
    found = in_each_framework(lambda both: ds.finish(both[0], noise=both[1], noise_share=1), (stored, noises))
    expected = ds.finish(again, noise=noises, noise_share=1)["input_values"]
    for batch in found:
        np.testing.assert_allclose(batch["input_values"], expected, atol=1e-4)
    assert np.abs(ds.finish(first, noise=noises, noise_share=1)["input_values"] - expected).max(1).min() > 0.1


@pytest.mark.parametrize("split", [PartitionSpec(), PartitionSpec("data")])
def test_noise_may_be_an_argument_on_an_explicit_mesh(ds, noises, split):
    stored, noise = first_batch(ds, 4), {key: values[:2] for key, values in noises.items()}
    mesh = jax.make_mesh((2,), ("data",), (AxisType.Explicit,))
    placed = jax.device_put(stored, NamedSharding(mesh, PartitionSpec("data")))
    found = jax.jit(partial(ds.finish, noise_share=1))(placed, noise=jax.device_put(noise, NamedSharding(mesh, split)))
    expected = ds.finish(stored, noise=noise, noise_share=1)
    np.testing.assert_allclose(found["input_values"], expected["input_values"], atol=1e-4)


def test_one_compiled_finish_takes_every_bucket(ds, noises):
    torch.compiler.reset()
    compiled, noise = torch.compile(ds.finish, fullgraph=True, backend="eager"), jax.tree.map(torch.tensor, noises)
    batches = list(shardkit.Loader(ds, tokens_per_batch=40_000, epochs=1))
    assert len({stored["audio"].shape for stored in batches}) == 2
    for stored in batches:
        tensors = jax.tree.map(torch.tensor, stored)
        for values in tensors.values():
            torch._dynamo.mark_dynamic(values, list(range(values.ndim)))
        with torch._dynamo.config.patch(error_on_recompile=True):
            found = compiled(tensors, noise=noise, features="fbank")
        expected = ds.finish(stored, noise=noises, features="fbank")
        np.testing.assert_allclose(found["input_features"], expected["input_features"], atol=0.01)


@pytest.mark.parametrize(
    "options",
    [{"features": "mfcc"}, {"bands": 80}, {"speeds": ()}, {"speeds": 1.1}, {"speeds": (3,)}, {"gain_db": -1},
     {"noise": np.zeros(9)}, {"noise": {}, "snr_db": 10}, {"noise": {}, "noise_share": 2}],
)  # fmt: skip
def test_a_wrong_option_is_named(ds, options):
    with pytest.raises(UsageError, match=f"finish's {list(options)[-1]}"):
        ds.finish(ds[0], **options)
