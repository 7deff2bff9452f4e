"""Lhotse's cut lists."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from typing import Any

from shardkit._failures import InputError
from shardkit.builders._sources.columns import PATH
from shardkit.builders._sources.cuts import CHANNEL
from shardkit.builders._sources.delimited import HEAD_LINES
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.splits import mentioned_split

_OVERHANG_S = 0.1  # how far a supervision may reach out of its cut


def _claims(table: Table) -> bool:
    if table.reads(".wav", ".mp4") and table.shows(r'"(supervisions|sources|recording_id)"|Cut"'):
        with suppress(InputError):
            records = islice(table.objects(lambda *_: None), HEAD_LINES)
            return any(_is_cut(record) or _is_uncut(record) for _, record in records)
    return False


def _is_cut(record: Mapping[str, Any]) -> bool:
    return str(record.get("type")).endswith("Cut") or record.keys() >= {"recording", "supervisions"}


def _is_uncut(record: Mapping[str, Any]) -> bool:
    """Whether it is a recording or a supervision, as `lhotse prepare` writes them."""
    is_said = record.keys() >= {"recording_id", "start", "duration", "channel"} and record.keys().isdisjoint(PATH)
    return is_said or record.keys() >= {"sources", "sampling_rate", "num_samples"}


def _entries(table: Table) -> Iterator[Entry]:
    split = mentioned_split(table.filename)  # as in librispeech_cuts_dev-clean.jsonl.gz
    for position, cut in table.objects(table.reject):
        if _is_uncut(cut):
            advice = "join Lhotse's recordings and supervisions with `lhotse cut simple -r FILE -s FILE cuts.jsonl.gz`"
            table.around.fault(table.file.name, "is not a list of cuts", advice)
            return
        try:
            path, cells = _row(cut)
        except ValueError as error:
            table.reject(position, str(error))
        except (LookupError, TypeError, AttributeError):
            table.reject(position, "it is not a Lhotse cut with a recording")
        else:
            yield Entry(position, path, cells, split)


def _row(cut: Mapping[str, Any]) -> tuple[str, dict[str, Any]]:
    """Raises a ValueError for a cut whose sound Lhotse would have to compute."""
    advice = "write its sound to a file with CutSet.save_audios"
    if cut.get("type") in ("MixedCut", "PaddingCut"):
        raise ValueError(f"it is a {cut['type']}; {advice}")
    if not (cut["start"] >= 0 and cut["duration"] > 0):
        raise ValueError("its start or its duration is not a time")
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
    return source["source"].strip(), cells


LAYOUT = Layout(files=r"(.*\.(jsonl|ndjson)|.*(cuts|manifest).*\.json)(\.\w+)?", claims=_claims, entries=_entries)
