"""Something-Something V2. A class is a template. Its `label` is that template with the things filled in."""

import re
from collections.abc import Iterator

from shardkit.builders._sources import delimited
from shardkit.builders._sources.cells import class_name
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table
from shardkit.builders._sources.layouts._lists import by_number
from shardkit.builders._sources.splits import mentioned_split

_PREFIX = "something-something-v2-"  # of the first release's files
_VIDEOS = "20bn-something-something-v2"
_LABELS, _TEST, _ANSWERS = r".*labels\.json", r".*test\.json", r".*test-answers\.csv"
_ANSWER = re.compile(r'[ "]*\d[\d. "]*([;,\t])')  # a spreadsheet may have changed the semicolon
_NUMBERED = r'(?i)something[^"\n]{0,200}"\s*:\s*"?\d'


def _beside(table: Table, name: str) -> Table | None:
    return table.around.open(name) or table.around.open(_PREFIX + name)


def _claims(table: Table) -> bool:
    if not table.reads(".webm"):
        return False
    if table.is_named(f"{_LABELS}|{_TEST}|{_ANSWERS}") and (labels := _beside(table, "labels.json")):
        return labels.shows(_NUMBERED)
    return table.shows(r'"id"\s*:') and table.shows(r'"template"\s*:\s*"[^"\n]{0,200}\[')


def _classes(table: Table) -> tuple[str, ...]:
    numbers = labels.document if (labels := _beside(table, "labels.json")) else None
    return by_number((number, _bare(name)) for name, number in numbers.items()) if isinstance(numbers, dict) else ()


def _bare(template: object) -> str:
    return re.sub(r"[\[\]]", "", str(template)).strip()


def _answers(table: Table | None) -> dict[str, tuple[int, str]]:
    """The line number and the class of each test video."""
    answers: dict[str, tuple[int, str]] = {}
    if table:
        delimiter = next((row[1] for _, line in table.head if (row := _ANSWER.match(line))), ";")
        for number, cells in delimited.read_rows(table.lines(), delimited.Dialect(delimiter)):
            if len(cells) > 1 and re.fullmatch("[0-9]+", video := class_name(cells[0])):
                answers[video] = number, _bare(cells[1])
            else:
                table.reject(number, "it must be: the number of a video, a semicolon, its class")
    return answers


def _entries(table: Table) -> Iterator[Entry]:
    finder = Finder(table, "", f"../{_VIDEOS}", _VIDEOS, "../videos", f"../../{_VIDEOS}")
    if table.is_named(_ANSWERS):
        if not any(map(table.around.takes, ("test.json", f"{_PREFIX}test.json"))):
            for video, (position, label) in _answers(table).items():
                yield Entry(position, finder.path(video), {"label": label}, "test")
    elif not table.is_named(_LABELS):
        split = mentioned_split(table.filename)
        answers = _answers(_beside(table, "test-answers.csv")) if split == "test" else {}
        for position, record in table.objects(table.reject):
            video = str(record.get("id", ""))
            cells = {"label": _bare(record.get("template") or answers.get(video, (0, ""))[1])}
            cells |= {"description": record["label"]} if "label" in record else {}  # as `text`, it would be stored
            yield Entry(position, finder.path(video), cells, split)


LAYOUT = Layout(
    files=rf"({_PREFIX})?((train|val|validation|test|labels)\.json|test-answers\.csv)",
    claims=_claims,
    entries=_entries,
    classes=_classes,
)
