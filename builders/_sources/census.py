"""What all the inputs of a build have, from which a recipe decides what to store."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit.builders._sources.cells import MAYBE_THOUSANDS, Joined, class_name, written_list
from shardkit.builders._sources.columns import plain_name
from shardkit.builders._sources.input import FOLDERS, TABLE, Input
from shardkit.builders._sources.splits import TRAIN

MAX_CLASSES = 100_000
_NUMBER = re.compile(r"[+-]?\d{1,18}")
_MAYBE = {
    "text": re.compile(r"(.*_)?(text|txt|caption|title|description|desc|comment|prompt|alt)s?(_.*)?"),
    "label": re.compile(r"(.*_)?(label|class|classid|category|target|tag|species|breed|genre|emotion)s?(_.*)?"),
}


@dataclass(frozen=True)
class Census:
    """What `census` returns.

    inputs: how many were counted. One outside "train" that has no text or label is not, as test sets often lack them.
    with_texts, with_labels: how many of those have any.
    example: the file that gives the first text or, without any, the first input with a label.
    classes: the names of the labels, in the order of their numbers. Empty if the labels are themselves numbers.
    labels: how often each label occurs.
    multi_label: whether any input has several.
    doubt: "", or why the labels could be read in another way, or a column could hold them, with the remedy. A recipe
        that stores no texts should raise it as a UsageError.
    """

    inputs: int
    with_texts: int
    with_labels: int
    example: str
    classes: tuple[str, ...]
    labels: Mapping[str, int]
    multi_label: bool
    doubt: str


class Limited(Iterable[Input]):
    """The inputs of a build with `--limit`, which also know those beyond it."""

    def everything(self) -> Iterator[Input]:
        raise NotImplementedError


def all_inputs(inputs: Iterable[Input]) -> Iterable[Input]:
    """The inputs that `prepare` gets, and those beyond `--limit`. Use it for what must not depend on the limit.

    Args:
        inputs: as `prepare` gets them.

    Example:
        >>> [each.name for each in all_inputs([item])]
        ['talk.mp4']
    """
    return inputs.everything() if isinstance(inputs, Limited) else inputs


def census(inputs: Iterable[Input], *, texts: bool = True) -> Census:
    """Count the texts and labels of all the inputs, and number the classes once for all splits. No media is opened.

    It includes the inputs beyond `--limit`.

    Args:
        inputs: as `prepare` gets them.
        texts: False if the recipe stores labels whatever the texts, which are then not read.

    Example:
        >>> found = census(find_inputs("videos", Accepts(media.VIDEO_SUFFIXES, frozenset({".txt"}))))
        >>> found.inputs, found.with_texts, found.classes
        (1, 1, ())
    """
    count = _Count(texts)
    for item in all_inputs(inputs):
        with suppress(InputError):  # `load` will report it
            count.add(item)
    return count.result()


def class_order(labels: Mapping[str, int]) -> tuple[str, ...]:
    """The labels in the order of their numbers, which is sorted. Empty if they are whole numbers, and stay as they are.

    Among mostly numbers, a name that occurs only once is taken for a mistake. A label such as 1.000 beside plain
    numbers is a UsageError, since its point may separate thousands.

    Args:
        labels: how often each label occurs, as it is written.

    Example:
        >>> class_order({"dog": 3, "cat": 2}), class_order({"0": 3, "7": 2, "n/a": 1})
        (('cat', 'dog'), ())
    """
    if doubt := _doubt_of_thousands(labels):
        raise UsageError(doubt)
    counts = Counter[str]()
    for label, count in labels.items():
        counts[class_name(label)] += count
    del counts[""]
    names = [count for label, count in counts.items() if not _NUMBER.fullmatch(label)]
    return () if set(names) <= {1} and 2 * len(names) <= counts.total() else tuple(sorted(counts))


def _doubt_of_thousands(written: Iterable[str]) -> str:
    labels = [label.strip() for label in written]
    unclear = min(filter(MAYBE_THOUSANDS.fullmatch, labels), default="")
    if unclear and any(map(str.isdecimal, labels)):
        return f"the point in the label {unclear!r} may separate thousands; write the number without it"
    return ""


class _Count:
    def __init__(self, texts: bool) -> None:
        self.inputs = self.with_texts = 0
        self._reads_texts = texts
        self.listed: dict[str, None] = {}
        self._last_listed: tuple[str, ...] = ()
        self._sources: Counter[str] = Counter()
        self._labels: Counter[str] = Counter()
        self._examples = {"text": "", "label": ""}
        self._multi_label = False
        self._paths: dict[str, str] = {}  # the class of each folder
        self._with_commas: set[str] = set()
        self._headers: set[tuple[str, ...]] = set()
        self._doubt = ""
        self._written: set[str] = set()  # the cells of the labels

    def add(self, item: Input) -> None:
        has_text, labels, context = self._reads_texts and bool(item.texts), item.labels, item._context
        self.inputs += item.split == TRAIN or has_text or bool(labels)
        self.with_texts += has_text
        if has_text and not self._examples["text"]:
            beside = item.sidecar(".txt") if item.text_source != TABLE else None
            self._examples["text"] = beside.name if beside else item.name
        if item.label_source != TABLE:
            self._doubt = self._doubt or context.doubt
        if item.label_source in ("", FOLDERS) and len(self._headers) < 100:
            self._headers.add(tuple(item.columns))
        if (listed := item.classes) and listed != self._last_listed:
            self.listed |= dict.fromkeys(map(class_name, listed))
            self._last_listed = listed
        if not labels:
            return
        self._examples["label"] = self._examples["label"] or item.name
        self._sources[item.label_source] += 1
        self._multi_label |= len(labels) > 1
        if len(self._labels) <= MAX_CLASSES:
            self._labels.update(labels)
            if isinstance(cell := item.columns.get("label"), str) and len(labels) == 1:
                self._written.add(cell)
            if item.label_source == FOLDERS:
                if not str(context.reading.layout).startswith("class-"):
                    self._paths[context.class_path] = labels[0]
            elif not (listed or item._is_chosen("label")) and _is_typed(item.columns.get("label")):
                self._with_commas.update(label for label in labels if "," in label or "|" in label)

    def result(self) -> Census:
        labels, by_folder = self._labels, set(self._sources) == {FOLDERS}
        if by_folder and len(labels) == 1 and not self.listed:  # one folder is where the files lie, and no class
            self._sources.clear()
        if self.listed:
            classes = (*self.listed, *sorted(labels.keys() - self.listed.keys()))
        else:  # nobody mistypes a folder
            classes = class_order(dict.fromkeys(labels, 2) if by_folder else labels)
        example = self._examples["text"] or self._examples["label"]
        doubt = self._doubt or next(self._doubts(classes), "")
        return Census(
            self.inputs, self.with_texts, self._sources.total(), example, classes, labels, self._multi_label, doubt
        )

    def _doubts(self, classes: tuple[str, ...]) -> Iterator[str]:
        if len(classes) > MAX_CLASSES:
            yield f"the inputs have over {MAX_CLASSES:,} labels; choose another column with --column label=NAME"
        if doubt := _doubt_of_thousands(self._written):
            yield doubt
        firsts: dict[str, str] = {}
        for path, name in self._paths.items():
            parent = path.rpartition("/")[0]
            if (other := firsts.setdefault(name, path)) != path or (other := parent) in self._paths:
                yield (
                    f"the folders {other} and {path} could be one class or two. Pass --layout class-folders to name a "
                    "class after its innermost folder, or --layout class-paths to name it after all of them"
                )
        parts = {label: {part.strip() for part in re.split("[,|]", label)} for label in sorted(self._with_commas)}
        for label, own in parts.items():
            if not own.isdisjoint(self._labels):
                yield (
                    f"the label {label!r:.60} could be one class, or several with a separator between them. Pass "
                    "--column labels=NAME if that column holds several labels, or --column label=NAME if it holds one"
                )
        for role, maybe in list(_MAYBE.items())[0 if self._reads_texts else 1 :]:
            for column in sorted({name for header in self._headers for name in header if role not in header}):
                if maybe.fullmatch(plain_name(column)) and not column.startswith("unused_"):
                    yield f"the column {column!r:.60} may hold the {role}. If so, pass --column {role}={column!r:.60}"


def _is_typed(cell: object) -> bool:
    """Whether a cell is one text, and not a list whose items need no separator."""
    return isinstance(cell, Joined) or (isinstance(cell, str) and written_list(cell) is None)
