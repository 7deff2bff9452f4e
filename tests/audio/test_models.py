"""The real loading and encoding code, on small models with random weights, and on whisper-tiny."""

import json

import numpy as np
import pytest

import shardkit
from tests.support.clips import build, noise, word_tokenizer, write_wav
from tests.support.platforms import batch_sizes
from tests.support.preview import page

BASE = 128266
SNAC = {
    "sampling_rate": 24000,
    "encoder_dim": 2,
    "encoder_rates": [2, 4, 8, 8],
    "decoder_dim": 16,
    "decoder_rates": [8, 8, 4, 2],
    "attn_window_size": None,
    "codebook_size": 64,
    "vq_strides": [4, 2, 1],
}


def save_snac(folder, **changes):
    import snac
    import torch

    torch.manual_seed(0)
    model = snac.SNAC(**SNAC | changes).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            parameter.data.zero_()  # or they drown the signal, and every frame gets one code
    (folder / "config.json").write_text(json.dumps(SNAC | changes))
    torch.save(model.state_dict(), folder / "pytorch_model.bin")
    return model


def small_codec(kind):
    import torch
    import transformers

    common = {"sampling_rate": 8000, "codebook_size": 16, "codebook_dim": 8}
    if kind == "dac":
        sizes = {"encoder_hidden_size": 2, "decoder_hidden_size": 8, "downsampling_ratios": [8, 10], "n_codebooks": 3}
        config = transformers.DacConfig(**common, **sizes)
    else:
        common |= {"hidden_size": 8, "num_filters": 2, "upsampling_ratios": [8, 5]}
        attention = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 2, "intermediate_size": 8}
        quantizer = {"num_quantizers": 3, "vector_quantization_hidden_dimension": 8, "upsample_groups": 8}
        if kind == "mimi":
            config = transformers.MimiConfig(**common, **attention, **quantizer)
        else:
            config = transformers.EncodecConfig(**common, num_lstm_layers=1, target_bandwidths=[0.8, 2.4])
    torch.manual_seed(0)
    model = transformers.AutoModel.from_config(config).eval()
    for name, tensor in model.state_dict().items():
        if name.endswith((".embed", ".embed_sum")):
            tensor.normal_(std=0.05)  # codebooks start as zeros
    return model


@pytest.mark.parametrize("kind", ["encodec", "dac", "mimi"])
def test_tts_through_a_codec(tmp_path, kind):
    import torch

    model = small_codec(kind)
    model.save_pretrained(tmp_path / "codec")
    write_wav(tmp_path / "in/a.wav", noise(4000), 8000)
    (tmp_path / "in/a.txt").write_text("hello")
    with torch.no_grad():
        options = {"bandwidth": 2.4} if kind == "encodec" else {}
        codes = model.encode(torch.tensor(noise(4000) / 32768).float()[None, None], **options).audio_codes.squeeze()
    settings = {"codec": str(tmp_path / "codec"), "min_dur": 0}
    ds, _ = build("tts", tmp_path / "in", tmp_path / "codes", **settings)
    assert len(codes.unique()) > 1
    assert ds.finish(ds[0])["audio_token"].tolist() == codes.T.tolist()
    ds, _ = build("tts", tmp_path / "in", tmp_path / "latents", type="latent", **settings)
    latents = ds.finish(ds[0])["audio_token"]
    assert latents.shape == (codes.shape[1], 8)
    assert len(np.unique(latents.round(6), axis=0)) == len(codes.T.unique(dim=0))


def test_frames_of_different_codecs_do_not_mix(tmp_path):
    model = small_codec("dac")
    for name in ("a/codec", "copy", "b/codec"):
        next(model.parameters()).data.add_(name == "b/codec")
        model.save_pretrained(tmp_path / name)
    write_wav(tmp_path / "in/a.wav", noise(4000), 8000)
    (tmp_path / "in/a.txt").write_text("hello")
    choices = [{"codec": str(tmp_path / name)} for name in ("a/codec", "copy", "b/codec")] + [{"n_mels": 8}]
    first, copy, other, mels = (
        build("tts", tmp_path / "in", tmp_path / str(n), type="latent", min_dur=0, **each)[0]
        for n, each in enumerate(choices)
    )
    assert set(next(iter(shardkit.Loader(shardkit.mix([first, copy]), 2)))["dataset"]) == {0, 1}
    for ds in (other, mels):
        with pytest.raises(shardkit.ShardkitError, match=r"cannot mix: .*setting codec"):
            shardkit.mix([first, ds])
        assert len(shardkit.mix([first, ds], per="batch").datasets) == 2


def test_snac_codes_of_a_file_and_of_a_table_cell(tmp_path):
    import pyarrow.parquet
    import torch

    model = save_snac(tmp_path)
    write_wav(tmp_path / "a.wav", noise(3 * 2048 + 1), 24000)
    record = {"audio": {"bytes": (tmp_path / "a.wav").read_bytes(), "path": "a.wav"}, "text": ""}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([record]), tmp_path / "b.parquet")
    settings = {"snac_model": str(tmp_path), "tokenizer": word_tokenizer(tmp_path / "tokenizer.json", [])}
    ds, _ = build("interleave", [tmp_path / "a.wav", tmp_path / "b.parquet"], tmp_path / "out", **settings)
    with torch.no_grad():
        c, m, f = (level[0].tolist() for level in model.encode(torch.tensor(noise(6145) / 32768).float()[None, None]))
    frames = [(c[i], m[2 * i], f[4 * i], f[4 * i + 1], m[2 * i + 1], f[4 * i + 2], f[4 * i + 3]) for i in range(4)]
    want = [BASE + 4096 * slot + code for frame in frames for slot, code in enumerate(frame)]
    assert len(set(f)) > 4
    for row in range(2):
        assert ds.finish(ds[row])["interleaved"][:29].tolist() == [*want, 128009]


def test_wrong_models_stop_the_build(tmp_path):
    save_snac(tmp_path, sampling_rate=32000)
    write_wav(tmp_path / "in/a.wav", noise(4000), 8000)
    tokenizer = word_tokenizer(tmp_path / "in.json", [])
    with pytest.raises(shardkit.ShardkitError, match=r"24 kHz; snac_model takes"):
        build("interleave", tmp_path / "in", tmp_path / "out", snac_model=str(tmp_path), tokenizer=tokenizer)
    with pytest.raises(shardkit.ShardkitError, match=r"cannot be loaded .*; codec takes"):
        build("tts", tmp_path / "in", tmp_path / "out", codec=str(tmp_path))
    with pytest.raises(shardkit.ShardkitError, match="set codec"):
        build("tts", tmp_path / "in", tmp_path / "out", type="token")


def test_interleave_on_the_corpus(shared, tmp_path):
    from tokenizers import Tokenizer

    save_snac(tmp_path)
    settings = {"snac_model": str(tmp_path), "tokenizer": "openai-community/gpt2", "interleaving": "aligned"}
    ds, _ = build("interleave", shared / "corpus/speech/ljspeech/metadata.csv", tmp_path / "out", **settings)
    ids = ds.finish(ds[0], text_ratio=1.0)["interleaved"]
    text = Tokenizer.from_str(ds.asset("tokenizer.json").decode()).decode(ids[(ids >= 0) & (ids < 50257)].tolist())
    assert (len(ds), text) == (8, "hasneverbeensurpassed")
    assert all(word in page(tmp_path / "out") for word in ("is_audio_mask", "surpassed"))
    for stored in shardkit.Loader(ds, tokens_per_batch=2000, buckets=3, epochs=1):
        spoken = ds.finish(stored, text_ratio=0)["is_audio_mask"].sum(1)
        assert spoken.tolist() == (stored["audio/length"] * stored["valid"]).tolist()


def test_whisper_hears_the_question(shared, tmp_path):
    import torch
    import transformers

    name = "openai/whisper-tiny"
    np.save(tmp_path / "answer.npy", np.zeros(7, int))
    write_wav(tmp_path / "question.wav", noise(16001), 16000)
    (tmp_path / "list.csv").write_text("path,question_audio,text_tokens\nanswer.npy,question.wav,[1]\n")
    ds, _ = build("interleave", tmp_path / "list.csv", tmp_path / "out", whisper_model=name)
    extractor = transformers.WhisperFeatureExtractor.from_pretrained(name)
    mel = extractor(noise(16001) / 32768, sampling_rate=16000, return_tensors="pt").input_features
    with torch.no_grad():
        want = transformers.WhisperModel.from_pretrained(name).encoder(mel).last_hidden_state[0]
    batch = ds.finish(ds[0])
    np.testing.assert_allclose(batch["whisper"][: batch["whisper_len"]], want[:51], atol=1e-3)
    ds, _ = build("interleave", tmp_path / "list.csv", tmp_path / "whole", whisper_model=name, whisper_trim=False)
    np.testing.assert_allclose(ds.finish(ds[0])["whisper"], want, atol=1e-3)


@pytest.mark.parametrize("recipe", ["tts", "interleave"])
def test_clips_that_share_a_batch_get_the_codes_that_they_get_alone(tmp_path, monkeypatch, recipe):
    small_codec("encodec").save_pretrained(tmp_path / "codec")
    save_snac(tmp_path)
    for index, size in enumerate([4000, 4000, 3990, 9000]):
        write_wav(tmp_path / f"in/{index}.wav", noise(size, index), 8000 if recipe == "tts" else 24000)
        (tmp_path / f"in/{index}.txt").write_text("hello")
    settings = {"codec": str(tmp_path / "codec"), "min_dur": 0}
    if recipe == "interleave":
        settings = {"snac_model": str(tmp_path), "tokenizer": word_tokenizer(tmp_path / "tokenizer.json", ["hello"])}
    alone, _ = build(recipe, tmp_path / "in", tmp_path / "alone", **settings)
    with batch_sizes(monkeypatch) as sizes:
        together, _ = build(recipe, tmp_path / "in", tmp_path / "together", **settings)
    tried_first = [1] if recipe == "tts" else []  # one clip shows the frames' width
    assert sizes == [*tried_first, 3, 1] and together.id == alone.id
