"""What the inputs decide: the target, its classes or letters, and the length of a window."""

import heapq
import statistics
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace

from shardkit.builders import Input, InputError, Job, all_inputs, census, stable_hash
from shardkit.builders._recipes._choosing import chosen_target, label_settings
from shardkit.builders._recipes._clips import duration_s
from shardkit.builders._recipes.audio.settings import AST_FRAMES, AudioSettings
from shardkit.builders._recipes.audio.texts import plain, said

_LONGEST_WINDOW_S, _MEASURED = 10, 101


def with_target(settings: AudioSettings, inputs: Iterable[Input], job: Job) -> tuple[AudioSettings, Counter[str]]:
    """Also gives the characters of the texts, unless the settings have decided all that those would."""
    texts, characters, target = 0, Counter[str](), settings.target
    if target == "auto" or (target == "text" and not settings.tokenizer):
        for item in all_inputs(inputs):
            try:
                for text in said(item, settings, Job(item.name))[:1]:
                    texts += 1
                    characters.update(plain(text))
            except InputError as error:  # `load` will report it
                texts += "language" in error.reason  # it has a transcript, and needs --language
    if target in ("auto", "label"):
        found = census(inputs, texts=target == "auto")
        if target == "auto":  # the census knows no transcripts
            found = replace(found, with_texts=texts, example=found.example if texts == found.with_texts else "")
            target = chosen_target(found, "text", job)
        if target == "label":
            settings = replace(settings, **label_settings(found, settings.classes, settings.multi_label, job))
    return replace(settings, target=target), characters


def with_window(settings: AudioSettings, inputs: Iterable[Input], job: Job) -> AudioSettings:
    """A model without a mask takes padding for sound, so short clips get a short window."""
    if settings.target == "text" or settings.window_seconds:
        return settings
    if settings.features == "ast":
        samples = settings.frame_samples + ((settings.frames or AST_FRAMES) - 1) * (settings.rate // 100)
        return replace(settings, window_seconds=max(samples / settings.rate, 0.25))
    durations_s = []
    for item in heapq.nsmallest(_MEASURED, all_inputs(inputs), lambda item: stable_hash("window", item.name)):
        with suppress(InputError):
            durations_s.append(duration_s(item.file))
    seconds = min(max(round(statistics.median_high(durations_s or [0]), 1), 0.3), _LONGEST_WINDOW_S)
    job.note(f"An example is a window of {seconds:g} s. For another length, --set window_seconds.")
    return replace(settings, window_seconds=seconds)
