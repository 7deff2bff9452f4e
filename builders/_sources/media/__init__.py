"""Video, audio and images, as a player shows them. PyAV and Pillow are imported on first use."""

from shardkit.builders._sources.media.image import read_image
from shardkit.builders._sources.media.media import Media, open_media
from shardkit.builders._sources.media.sound import Audio, TooLongError, read_audio

__all__ = ["Audio", "Media", "TooLongError", "open_media", "read_audio", "read_image"]
