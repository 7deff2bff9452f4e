"""The sound of a row's source, from the inputs that the user names.

A row only picks among those by name, so no dataset can make the preview open a file.
"""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np

from shardkit._failures import InputError
from shardkit._format.fields import Array
from shardkit._preview.examples import Examples
from shardkit._preview.markup import Markup, tag
from shardkit._preview.player import MOST_SECONDS, RATE_HZ, Player
from shardkit.builders._job import Job
from shardkit.builders._recipes._clips import read_clips
from shardkit.builders._sources.columns import parse_chosen
from shardkit.builders._sources.files import AUDIO_SUFFIXES, VIDEO_SUFFIXES, Accepts
from shardkit.builders._sources.finding import Source, find
from shardkit.builders._sources.input import Input, Reading
from shardkit.builders._sources.media import open_media
from shardkit.builders._sources.media.stretches import DecodedSound
from shardkit.builders._store.ledger import read_ledger
from shardkit.builders._store.removed import without_number

NOT_FOUND = "not among the inputs"
_ANY_SOUND = Accepts(media=AUDIO_SUFFIXES | VIDEO_SUFFIXES)


class Originals:
    """faults: why a source could not be heard, by its name. asked: whether any row had a source to play."""

    def __init__(self, examples: Examples, inputs: Sequence[str], player: Player, closing: ExitStack) -> None:
        self._player, self._settings = player, examples.manifest.settings if examples.dataset._followed else {}
        self._accepts = examples.recipe_type.accepts if examples.recipe_type else _ANY_SOUND
        self._sources: dict[str, list[Source]] = defaultdict(list)
        self._sizes: dict[str, int] = {}
        self._has_sound = not self._accepts.media.isdisjoint(_ANY_SOUND.media)
        if inputs and self._has_sound:
            request = examples.manifest.summary.get("request", {})
            columns = parse_chosen(request.get("columns", {}))
            reading = Reading(self._settings.get("encoding"), request.get("layout"), columns)
            for source in find(inputs, self._accepts, reading).sources:
                self._sources[without_number(source.name)].append(source)
            ledger = read_ledger(examples.dataset._storage, examples.manifest)
            self._sizes = {name: entry.size for name, entry in ledger.items()}
        self._closing = closing.enter_context(ExitStack())
        self._found: dict[str, list[Input]] = {}
        self._open: tuple[object, DecodedSound] | None = None
        self.faults: dict[str, str] = {}
        self.asked = False

    def button(self, origin: Mapping[str, Any], start_s: float = 0, end_s: float = np.inf, speed: float = 1) -> Markup:
        """Plays a stretch of the origin's `source`. The times count from the start of its `cut_s`, if it has one."""
        name = origin.get("source")
        if not (self._has_sound and isinstance(name, str)):
            return Markup()
        self.asked = True
        if not self._sources:
            return Markup()
        if refusal := self._player.refusal():
            return refusal
        cut_start_s, cut_end_s = origin.get("cut_s") or (0, np.inf)
        first_s, last_s = cut_start_s + max(start_s, 0), min(cut_start_s + end_s, cut_end_s)
        try:
            # A second more than is played lets the button say that it plays only a part.
            samples = self._read(name, first_s, min(last_s, first_s + MOST_SECONDS + 1))
        except InputError as error:
            self.faults[name] = error.reason
            return tag("span", f"cannot be heard: {error.reason}", css="unheard")
        if np.isfinite(end_s):  # silence past the end, as in the row, keeps the line in step with the drawing
            wanted = round(min(end_s - start_s, MOST_SECONDS + 1) * RATE_HZ)
            samples = np.pad(samples, (0, max(wanted - len(samples), 0)))
        return self._player.button(samples, RATE_HZ, speed)

    def _read(self, name: str, first_s: float, last_s: float) -> Array:
        """The last source stays open, so that all its segments cost one decoding."""
        if name not in self._found:
            self._found = {name: list(self._inputs_named(name))}
        if not self._found[name]:
            raise InputError(name, NOT_FOUND)
        item, channel = self._found[name][0], _channel(self._found[name], first_s)
        if self._open is None or self._open[0] != (name, channel):
            self._open = None
            self._closing.close()
            beside = [file for file in item.sidecars if file.suffix in AUDIO_SUFFIXES]
            for file in (item.file, *beside):
                media = self._closing.enter_context(open_media(replace(file, cut=None)))
                if media.has_audio:
                    break
            blocks = media.audio(RATE_HZ, channel=self._settings.get("channel", "mix") if channel is None else channel)
            self._open = (name, channel), DecodedSound(blocks, self._closing)
        found = list(self._open[1].stretch(round(first_s * RATE_HZ), round(last_s * RATE_HZ)))
        if not found:
            raise InputError(name, "its sound ends earlier")
        return np.concatenate(found)

    def _inputs_named(self, name: str) -> Iterator[Input]:
        """The name is that of a file, and perhaps of a member, a record or a table's row within it."""
        for prefix in (name[: mark.start()] for mark in re.finditer(r"[/:#]|$", name)):
            for source in self._sources.get(prefix, ()):
                for item in self._inputs_in(source):
                    if name in (item.name, item.file.name):
                        if self._sizes.get(source.name, source.size) != source.size:
                            raise InputError(name, "the file of that name has another size than in the build")
                        yield item

    def _inputs_in(self, source: Source) -> Iterator[Input]:
        for item in source.inputs():
            if isinstance(item, Input) and item.part is None:
                yield item
            elif isinstance(item, Input):  # a table whose records hold their sound
                clips = read_clips(item, Job(item.name), self._settings.get("encoding"))
                yield from (clip.item for clip in clips if clip.item)


def _channel(items: Sequence[Input], at_s: float) -> int | None:
    """The one that a table names for this moment of a file. None if it names none, or several."""
    cuts = [item.file.cut for item in items if item.file.cut]
    starting = {cut.channel for cut in cuts if abs(cut.start_s - at_s) < 1e-3}
    channels = starting or {cut.channel for cut in cuts if cut.start_s <= at_s < (cut.end_s or np.inf)}
    return channels.pop() if len(channels) == 1 else None
