"""What can give values of one shape different meanings in two datasets, beyond their fields and finish settings."""

from collections.abc import Collection
from typing import Any

from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe

_VQ = ("vq_model", "vq_subfolder", "vq_normalize", "image_height", "image_width")
# These are not finish settings, which an append must find as they were stored, and which cannot tell folders apart.
_SETTINGS = {
    "tts": ("codec", "framerate"),
    "interleave": ("snac_model", "whisper_model"),
    "beit": _VQ,
    "dalle": _VQ,
    "s2t": ("sampling_rate", "audio_preprocess"),
    "reserve": ("sample_rate", "fft_window_size", "fft_hop_length"),
}


def meanings(manifest: Manifest, other: Manifest, added: Collection[str]) -> dict[str, Any]:
    """The traits to compare with those of `other`. What only one of them knows, as of given codes, is left out."""
    found: dict[str, Any] = {}
    ours, theirs = _settings(manifest), _settings(other)
    for name in (name for name in ours if name in theirs):
        digest, others = _digest(manifest, name), _digest(other, name)
        if digest and others:
            found[f"digest of the files of the setting {name}"] = digest
        else:  # a folder stands for the hub's model of its name
            found[f"setting {name}"] = ours[name].rstrip("/").rpartition("/")[2] if digest or others else ours[name]
    ours, theirs = _models(manifest), _models(other)
    for name in (name for name in added if name in ours and name in theirs):
        if ours[name].weights and theirs[name].weights:
            found[f"digest of the weights that made the column {name}"] = ours[name].weights
        else:
            found[f"source of the column {name}"] = f"{ours[name].source} ({ours[name].key})"
    return found


def _settings(manifest: Manifest) -> dict[str, Any]:
    stored, names = manifest.settings, _SETTINGS.get(built_in_recipe(manifest) or "", ())
    found = {name: stored[name] for name in names if stored.get(name) is not None}
    if "codec" in names and stored.get("type") == "latent":
        has_mels = manifest.schema.fields["audio"].shape[-1] == stored.get("n_mels")
        found = ({"codec": "unset"} if has_mels else {}) | found
    if "audio_preprocess" in found:
        found["audio_preprocess"] = sorted(found["audio_preprocess"])
    return found


def _digest(manifest: Manifest, setting: str) -> str | None:
    """Of the files that a setting names, if it names any."""
    contents: dict[str, str] = manifest.summary.get("request", {}).get("contents", {})
    return next((digest for key, digest in contents.items() if key.startswith(f"{setting}=")), None)


def _models(manifest: Manifest) -> dict[str, Any]:
    return {name: each for each in manifest.added if each.source.startswith("--model") for name in each.names}
