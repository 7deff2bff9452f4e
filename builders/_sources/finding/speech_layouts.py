"""The rows of LibriSpeech's transcripts, Kaldi's data folders and Lhotse's cut lists."""

import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from shardkit.builders._sources.columns import TableRow, table_row
from shardkit.builders._sources.cuts import CHANNEL
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.input import File
from shardkit.builders._sources.text_lines import Reject, numbered_lines

LIBRISPEECH = ".trans.txt"
KALDI = "wav.scp"
KALDI_FILES = (KALDI, "segments", "text", "utt2spk")

Fault = Callable[[str, str, str], None]  # is told a name, a reason and a detail

_ONLY_DECODES = re.compile(r"flac(?: +-[cds]+)+ +([^\s|;&$`'\"]+) *\|")  # as Kaldi's LibriSpeech recipe writes
_IN_ARCHIVE = re.compile(r".*:\d+")
_OVERHANG_S = 0.1  # how far a supervision may reach out of its cut


def _keyed_lines(file: File, encoding: str | None, reject: Reject) -> Iterator[tuple[int, str, str]]:
    """(line number, first word, the rest) of each line that is not blank."""
    for number, line in numbered_lines(file, encoding, reject):
        if words := line.strip(" \t\x1a").split(None, 1):
            yield number, words[0], words[1].strip() if len(words) > 1 else ""


def librispeech_rows(file: File, encoding: str | None, reject: Reject) -> Iterator[TableRow]:
    """A line is a file's name without its suffix, and its text."""
    return (table_row(number, key, {"text": text}) for number, key, text in _keyed_lines(file, encoding, reject))


class KaldiFolder:
    """Gives a row for each utterance: a line of `segments` or, without that file, of `wav.scp`."""

    def __init__(self, home: Folder, prefix: str, encoding: str | None, fault: Fault) -> None:
        self._home, self._prefix, self._encoding, self._fault = home, prefix, encoding, fault

    def rows(self) -> Iterator[TableRow]:
        recordings, segments, texts, speakers = map(self._read, KALDI_FILES)
        is_cut = self._home.size("segments") is not None
        utterances = segments if is_cut else recordings
        for utterance, (number, line) in utterances.items():
            where, cells = f"{self._prefix}{'segments' if is_cut else KALDI}:{number}", {"utterance": utterance}
            recording = utterance
            if is_cut:
                if len(parts := line.split()) not in (3, 4) or parts[0] not in recordings:
                    self._fault(where, "bad row", f"it must be: utterance, a recording of {KALDI}, start, end")
                    continue
                recording = parts[0]
                cells |= {"start": parts[1], "end": "" if parts[2] in ("-1", "-1.0") else parts[2]}
                cells |= {CHANNEL: parts[3]} if len(parts) == 4 else {}
            if path := self._path(where, recordings[recording][1]):
                given = {"text": texts, "speaker": speakers}.items()
                yield table_row(number, path, cells | {key: of[utterance][1] for key, of in given if utterance in of})
        for utterance, (number, _) in texts.items():
            if utterance not in utterances:
                self._fault(f"{self._prefix}text:{number}", "bad row", f"{utterance!r:.60} has no sound")

    def _read(self, filename: str) -> dict[str, tuple[int, str]]:
        """For each id, the number and the rest of its line. A file that is absent has none."""

        def reject(number: int, reason: str) -> None:
            self._fault(f"{name}:{number}", "bad row", reason)

        name, size, lines = self._prefix + filename, self._home.size(filename), dict[str, tuple[int, str]]()
        if size is not None:
            file = File(name, self._home.location + filename, size)
            for number, key, rest in _keyed_lines(file, self._encoding, reject):
                if lines.setdefault(key, (number, rest))[1] != rest:
                    reject(number, f"line {lines[key][0]} has the same id, and is taken instead")
        return lines

    def _path(self, where: str, entry: str) -> str | None:
        if plain := _ONLY_DECODES.fullmatch(entry):
            return plain[1]
        if entry.endswith("|"):
            self._fault(where, f"a command in {KALDI}", f"{entry!r:.80} is never run; save its output, and name that")
        elif _IN_ARCHIVE.fullmatch(entry):
            self._fault(where, "sound in a Kaldi archive", "only whole files are read; save it with wav-copy")
        else:
            return entry
        return None


def is_lhotse_cut(record: Mapping[str, Any]) -> bool:
    return str(record.get("type")).endswith("Cut") or record.keys() >= {"recording", "supervisions"}


def lhotse_rows(records: Iterator[tuple[int, dict[str, Any]]], reject: Reject) -> Iterator[TableRow]:
    for position, cut in records:
        try:
            yield table_row(position, *_lhotse_row(cut))
        except ValueError as error:
            reject(position, str(error))
        except (LookupError, TypeError, AttributeError):
            reject(position, "it is not a Lhotse cut with a recording")


def _lhotse_row(cut: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Raises a ValueError for a cut whose sound Lhotse would have to compute."""
    advice = "write its sound to a file with CutSet.save_audios"
    if cut.get("type") in ("MixedCut", "PaddingCut"):
        raise ValueError(f"it is a {cut['type']}; {advice}")
    recording, channels = cut["recording"], cut.get("channel", 0)
    if changes := [step["name"] for step in recording.get("transforms") or () if step["name"] != "Resample"]:
        raise ValueError(f"its recording is changed by {changes[0]!s:.40}; {advice}")
    channels = channels if isinstance(channels, list) else [channels]
    source = next((each for each in recording["sources"] if set(channels) <= set(each["channels"])), None)
    if source is None or 1 < len(channels) < len(source["channels"]):
        raise ValueError(f"its channels are not one or all of a file's; {advice}")
    if source["type"] not in ("file", "url"):
        raise ValueError(f"its source is of type {source['type']!r:.20}, which is never run or unpacked; {advice}")

    said = sorted(cut.get("supervisions") or (), key=lambda each: each["start"])
    if any(
        each["start"] < -_OVERHANG_S or each["start"] + each["duration"] > cut["duration"] + _OVERHANG_S
        for each in said
    ):
        raise ValueError("a supervision reaches out of it, so part of its text is not heard; see trim_to_supervisions")
    cells = {"id": cut.get("id"), "start": cut["start"], "duration": cut["duration"]}
    if len(channels) == 1 < len(source["channels"]):
        cells[CHANNEL] = source["channels"].index(channels[0])
    if texts := [each["text"] for each in said if each.get("text")]:
        cells["text"] = " ".join(texts)
    for key in ("speaker", "language"):
        if len(values := {each.get(key) for each in said}) == 1 and None not in values:
            cells[key] = values.pop()
    return source["source"], cells
