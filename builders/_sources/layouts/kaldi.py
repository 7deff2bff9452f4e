"""Kaldi's data folders. An utterance is a line of `segments` or, without that file, of `wav.scp`."""

import re
from collections.abc import Iterator

from shardkit.builders._sources.cuts import CHANNEL
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import keyed_lines
from shardkit.builders._sources.splits import mentioned_split

_RECORDINGS = "wav.scp"
_OTHERS = "segments|text|utt2spk|spk2utt"
_JOB = re.compile(r"(^|/)split\d+(utt)?/\d+/[^/]+$")  # a share of the data folder above it
_ONLY_DECODES = re.compile(r"flac(?: +-[cds]+)+ +([^\s|;&$`'\"]+) *\|")  # as Kaldi's LibriSpeech recipe writes
_TO_THE_END = re.compile(r"-1(\.0*)?")
_IN_ARCHIVE = re.compile(r".*:\d+")


def _claims(table: Table) -> bool:
    is_other = table.is_named(_OTHERS) and table.around.open(_RECORDINGS) is not None
    return table.reads(".wav") and (is_other or table.filename == _RECORDINGS)


def _entries(table: Table) -> Iterator[Entry]:
    if table.is_named(_OTHERS) or _JOB.search(table.file.name):
        return
    segments, text, speakers = map(table.around.open, ("segments", "text", "utt2spk"))
    recordings, given = _by_id(table), {"text": _by_id(text), "speaker": _by_id(speakers)}
    listing, utterances = (segments, _by_id(segments)) if segments else (table, recordings)
    # Recipes call the parts of their training data train_nodev and train_dev, so the last word counts.
    words = re.findall("[a-z]+", "".join(table.around.folders[-1:]).lower())
    split = next(filter(None, map(mentioned_split, reversed(words))), "")
    for utterance, (number, line) in utterances.items():
        cells, recording = {"utterance": utterance}, utterance
        if segments:
            if len(parts := line.split()) not in (3, 4) or parts[0] not in recordings:
                segments.reject(number, f"it must be: utterance, a recording of {_RECORDINGS}, start, end")
                continue
            recording = parts[0]
            cells |= {"start": parts[1], "end": "" if _TO_THE_END.fullmatch(parts[2]) else parts[2]}
            cells |= {CHANNEL: parts[3]} if len(parts) == 4 else {}
        if path := _path(listing, number, recordings[recording][1]):
            cells |= {key: lines[utterance][1] for key, lines in given.items() if utterance in lines}
            yield Entry(number, path, cells, split)
    for utterance, (number, _) in given["text"].items():
        if text and utterance not in utterances:
            text.reject(number, f"{utterance!r:.60} has no sound")


def _by_id(table: Table | None) -> dict[str, tuple[int, str]]:
    """For each id, the number and the rest of its line."""
    lines: dict[str, tuple[int, str]] = {}
    for number, key, rest in keyed_lines(table):
        if table and lines.setdefault(key, (number, rest))[1] != rest:
            table.reject(number, f"line {lines[key][0]} has the same id, and is taken instead")
    return lines


def _path(table: Table, number: int, entry: str) -> str | None:
    where, fault = f"{table.file.name}:{number}", table.around.fault
    if plain := _ONLY_DECODES.fullmatch(entry):
        return plain[1]
    if entry.endswith("|"):
        fault(where, f"a command in {_RECORDINGS}", f"{entry!r:.80} is never run; save its output, and name that")
    elif _IN_ARCHIVE.fullmatch(entry):
        fault(where, "sound in a Kaldi archive", "only whole files are read; save it with wav-copy")
    elif not entry:
        table.reject(number, "a row has no path")
    else:
        return entry
    return None


LAYOUT = Layout(files=rf"wav\.scp|{_OTHERS}", claims=_claims, entries=_entries, reaches_out=True)
