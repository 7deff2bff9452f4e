"""What the named model decides: its tokenizer and its number of mel bands."""

from typing import Literal

from shardkit import UsageError
from shardkit.builders import Job
from shardkit.builders._recipes._extractors import CONFIGS, extractor_config
from shardkit.builders._recipes.whisper.labels import STAMPS
from shardkit.builders._recipes.whisper.mel import HOP, N_FFT, RATE, WINDOW_S
from shardkit.builders._recipes.whisper.settings import WhisperSettings
from shardkit.builders.text import Tokenizer, make_tokenizer

_FIXED = {"sampling_rate": RATE, "n_fft": N_FFT, "hop_length": HOP, "chunk_length": WINDOW_S}


def tokenizer_of(settings: WhisperSettings) -> Tokenizer:
    """Its time stamps become special tokens, so that no text can spell one. Older files lack them, and gain them."""
    if settings.tokenizer is None:
        raise UsageError("whisper needs the model that you will train, as in --tokenizer openai/whisper-small")
    return make_tokenizer(settings.tokenizer).with_added_tokens(STAMPS, special=True)


def bands_of(settings: WhisperSettings, tokenizer: Tokenizer, job: Job) -> Literal[80, 128]:
    name = str(settings.tokenizer)
    config = extractor_config(name)
    for key, value in _FIXED.items():
        if config.get(key, value) != value:
            raise UsageError(f"{name} has {key} {config[key]!r:.40}, but the whisper recipe supports only {value}")
    stated = config.get("feature_size")
    if stated not in (None, 80, 128):
        raise UsageError(f"{name} takes {stated!r:.40} mel bands, but the whisper recipe supports only 80 and 128")
    if settings.n_mels and stated and settings.n_mels != stated:
        raise UsageError(f"setting n_mels is {settings.n_mels}, but {name} takes {stated} bands; leave n_mels unset")
    if settings.n_mels or stated:
        return 128 if 128 in (settings.n_mels, stated) else 80
    # large-v3 brought both Cantonese and 128 bands.
    bands: Literal[80, 128] = 80 if tokenizer.token_id("<|yue|>") is None else 128
    job.warn(f"{name} has no {CONFIGS[0]}. Its tokens suggest {bands} mel bands; set n_mels if that is wrong.")
    return bands
