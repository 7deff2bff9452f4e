"""What the inputs decide: the target, its classes or letters, and the length of a window."""

import heapq
import statistics
from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Literal

from shardkit import UsageError
from shardkit.builders import Census, Input, InputError, Job, all_inputs, census, stable_hash
from shardkit.builders._recipes._clips import duration_s
from shardkit.builders._recipes._labels import classes_of
from shardkit.builders._recipes.audio.settings import AST_FRAMES, AudioSettings
from shardkit.builders._recipes.audio.texts import plain, said

_LONGEST_WINDOW_S, _MEASURED = 10, 101


def with_target(settings: AudioSettings, inputs: Iterable[Input], job: Job) -> tuple[AudioSettings, Counter[str]]:
    """Also gives the characters of the texts, unless the settings have decided all that those would."""
    texts, characters, target = 0, Counter[str](), settings.target
    if target == "auto" or (target == "text" and not settings.tokenizer):
        for item in all_inputs(inputs):
            with suppress(InputError):  # `load` will report it
                for text in said(item, settings, Job(item.name))[:1]:
                    texts += 1
                    characters.update(plain(text))
    if target in ("auto", "label"):
        found = census(inputs, texts=target == "auto")
        target = _chosen(found, texts, job) if target == "auto" else target
        if target == "label":
            is_multi = found.multi_label if settings.multi_label is None else settings.multi_label
            if is_multi and settings.multi_label is None:
                job.note("Some inputs have several labels, so `labels` has a 0 or 1 for each class.")
            classes = settings.classes or classes_of(found, job, as_names=is_multi)
            settings = replace(settings, classes=classes, multi_label=is_multi)
    return replace(settings, target=target), characters


def _chosen(found: Census, texts: int, job: Job) -> Literal["text", "label", "nothing"]:
    """Text if half of the inputs have it, or else labels likewise."""
    if texts and 2 * texts >= found.inputs:
        if found.with_labels:
            job.note("The inputs have texts and labels. Texts are stored; for labels, --set target=label.")
        return "text"
    if found.doubt:
        raise UsageError(f"{found.doubt}. To store only the sound, --set target=nothing")
    if found.with_labels and 2 * found.with_labels >= found.inputs:
        job.note("The inputs' labels or folders are taken for their classes. If they are not, --set target=nothing.")
        if texts:
            job.warn(f"Labels are stored, and not the texts of {texts:,} inputs. For those, --set target=text.")
        return "label"
    if texts or found.with_labels:
        target = "text" if texts else "label"
        raise UsageError(
            f"only {texts or found.with_labels:,} of the {found.inputs:,} inputs have a {target}. Pass --set "
            f"target=nothing to build them all without, or --set target={target} --max-failed 100% to build only those"
        )
    job.note("The inputs have no texts or labels, so only the sound is stored.")
    return "nothing"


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
