"""Spectrograms against librosa, and the other parts of the toolkit that no built-in recipe's test reaches."""

import numpy as np
import pytest
import scipy.signal

from shardkit import ShardkitError, UsageError
from shardkit.builders import Accepts, InputError, find_inputs, media, models, text
from tests.support.inputs import tar_bytes, write
from tests.support.spectra import librosa

SIGNAL = np.random.default_rng(0).standard_normal(40_000).astype(np.float32)  # over one block of frames at a hop of 16


@pytest.mark.parametrize("periodic", [True, False])
@pytest.mark.parametrize("pad_length", [None, 0])
def test_stft(periodic, pad_length):
    window = scipy.signal.get_window("hann", 100, fftbins=periodic)
    expected = librosa.stft(
        SIGNAL, n_fft=100, hop_length=16, window=window, center=pad_length is None, pad_mode="reflect"
    )
    found = media.stft(SIGNAL.astype(np.float64), 100, 16, pad_length=pad_length, periodic=periodic)
    assert found.dtype == np.complex64
    np.testing.assert_allclose(found, expected.T, atol=1e-4)


@pytest.mark.parametrize(("scale", "power"), [("slaney", 2), ("htk", 1)])
def test_mel_spectrogram(scale, power):
    bands = {"fmin": 30, "fmax": 7000, "n_mels": 40, "htk": scale == "htk", "norm": None if scale == "htk" else scale}
    frames = {"n_fft": 400, "hop_length": 16, "power": power}
    expected = librosa.feature.melspectrogram(y=SIGNAL, sr=16000, pad_mode="reflect", **frames, **bands)
    ours = {"n_mels": 40, "fmin_hz": 30, "fmax_hz": 7000, "scale": scale}
    filters = media.mel_filters(16000, 400, **ours)
    np.testing.assert_allclose(filters, librosa.filters.mel(sr=16000, n_fft=400, **bands).T, atol=1e-5)
    filters[:] = 0  # it is the caller's own
    np.testing.assert_allclose(media.mel_spectrogram(SIGNAL, 16000, **frames, **ours), expected.T, rtol=2e-3)


@pytest.mark.parametrize(
    ("call", "kind", "message"),
    [
        (lambda: media.stft(np.zeros((2, 800)), 400, 160), UsageError, "mono"),
        (lambda: media.stft(np.zeros(399), 400, 160, pad_length=0), ShardkitError, "400 samples, and .* only 399"),
        (lambda: media.mel_filters(16000, 400, 80, scale="bark"), UsageError, "'slaney' or 'htk'"),
        (lambda: media.resize(np.zeros((4, 4, 3), np.uint8), (2, 2), "cubic"), UsageError, "bicubic"),
        (lambda: media.resize(np.zeros((4, 4, 3)), (2, 2)), UsageError, "not float64"),
        (lambda: text.make_tokenizer(None, ["a"]).encode("a text"), UsageError, "a list of texts"),
    ],
)
def test_mistakes_are_named(call, kind, message):
    with pytest.raises(ShardkitError, match=message) as caught:
        call()
    assert type(caught.value) is kind  # a UsageError stops a build, and the other costs one input


def test_inputs_with_their_columns_and_sidecars(tmp_path):
    files = {"a.WAV": "1", "a.TXT": "hello", "list.csv": "path,score\na.WAV,0.5\n", "b.tar": tar_bytes({"b.wav": b"2"})}
    accepts = Accepts(media=media.AUDIO_SUFFIXES, sidecars=frozenset({".txt"}))
    a, b = find_inputs(write(tmp_path, files), accepts)
    assert (a.columns, a.file.suffix, a.file.in_tar) == ({"score": "0.5"}, ".wav", False)
    assert (text.read_text(a.sidecar(".txt")), b.sidecar(".txt"), b.file.in_tar) == ("hello", None, True)
    with pytest.raises(InputError, match=r"c\.txt: belongs to no media file"):
        list(find_inputs(write(tmp_path, {"c.txt": "alone"}), accepts))


def test_a_model_is_loaded_once_and_only_whole(tmp_path):
    import torch
    import transformers

    config = transformers.BertConfig(hidden_size=4, num_hidden_layers=1, num_attention_heads=1, intermediate_size=4)
    saved = transformers.BertModel(config)
    saved.save_pretrained(tmp_path)
    model = models.load_model(transformers.AutoModel, str(tmp_path))
    assert model is models.load_model(transformers.AutoModel, str(tmp_path), hint="another hint")
    assert not model.training and torch.equal(model.pooler.dense.weight.cpu(), saved.pooler.dense.weight)
    assert models.load_model(transformers.AutoModel, str(tmp_path), dtype=torch.float16).dtype == torch.float16
    for with_head in (transformers.BertForSequenceClassification, transformers.AutoModelForSequenceClassification):
        with pytest.raises(UsageError, match=r"no weights for classifier.bias\); set scorer"):
            models.load_model(with_head, str(tmp_path), hint="set scorer")
