"""The toolkit for video, sound and pictures. It needs the extra `build`.

A bad file raises an InputError, which costs that input and is counted. A fault of the machine stops the build, which
can be resumed. So a recipe needs to catch neither. Times are in seconds, frequencies in hertz, and a picture's size is
(height, width).

The loops of the encoder of dense pixels are compiled on their first use. The code is kept beside the package or, if
that cannot be written, in `shardkit-code` under `$XDG_CACHE_HOME` or `~/.cache`.
"""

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
