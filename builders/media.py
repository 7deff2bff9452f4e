"""The toolkit for video, sound and pictures. A bad file raises an InputError, which a build counts."""

from shardkit._encodings.mel4 import encode_mel4
from shardkit._encodings.patches import to_patches
from shardkit._encodings.wave8 import encode_wave8
from shardkit._format.encodings import block_bytes, dense_bytes, mel4_bytes
from shardkit.builders._features.block_pixels import encode_block
from shardkit.builders._features.dense_pixels import encode_dense
from shardkit.builders._features.own_size import encode_picture, picture_field
from shardkit.builders._features.resizing import resize
from shardkit.builders._features.spectrograms import mel_filters, mel_spectrogram, stft
from shardkit.builders._sources.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from shardkit.builders._sources.media import Audio, Media, TooLongError, open_media, read_audio, read_image
from shardkit.builders._sources.npy import read_array

__all__ = [
    "AUDIO_SUFFIXES",
    "IMAGE_SUFFIXES",
    "VIDEO_SUFFIXES",
    "Audio",
    "Media",
    "TooLongError",
    "block_bytes",
    "dense_bytes",
    "encode_block",
    "encode_dense",
    "encode_mel4",
    "encode_picture",
    "encode_wave8",
    "mel4_bytes",
    "mel_filters",
    "mel_spectrogram",
    "open_media",
    "picture_field",
    "read_array",
    "read_audio",
    "read_image",
    "resize",
    "stft",
    "to_patches",
]
