"""An input as every recipe gets it: its media, cut, texts, labels, split and group. Each is decided here."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from shardkit._failures import InputError
from shardkit.builders._sources.cells import MAYBE_THOUSANDS, class_name, is_empty, labels_in, texts_in
from shardkit.builders._sources.columns import CLASSES, GROUP, NUMBERED_CAPTION, Chosen, find_column, plain_name
from shardkit.builders._sources.content import Content, content_key
from shardkit.builders._sources.cuts import Cut
from shardkit.builders._sources.descriptions import captions_in, json_cells, sidecar_text
from shardkit.builders._sources.files import File
from shardkit.builders._sources.layouts import all_layouts
from shardkit.builders._sources.splits import TRAIN

TABLE, SIDECARS, FOLDERS = "a table", "sidecar files", "folder names"


@dataclass
class Reading:
    """How the inputs of one build are read. They all share one.

    layout, columns: as `--layout` and `--column` give them.
    class_folders: whether folders' names are labels. None leaves it to the folders.
    as_train: a split that all the inputs are named after, which therefore tells none apart.
    holdout_by, group_by: the column that the user chose for groups, and all that may give one, the surest first.
    by_name: a file's group is its name, as in datasets of format 1 and 2.
    """

    encoding: str | None = None
    layout: str | None = None
    columns: Chosen = ()
    class_folders: bool | None = None
    as_train: str = ""
    holdout_by: str = ""
    group_by: tuple[str, ...] = (GROUP,)
    by_name: bool = False

    def split(self, named: str) -> str:
        return named if named and named != self.as_train else TRAIN


@dataclass(frozen=True, eq=False, slots=True)
class Context:
    """What the search knows of an input from its surroundings. Many inputs share one.

    split: the one that it is named after, or "".
    folder_class, class_path: the class that its folders give, and all the folders that could be part of that name.
    classes, folder_classes: those that its layout lists, and those of the folders if some are empty.
    derived: columns that its layout derives from its name.
    doubt: why its folders could be read in another way, with the remedy.
    """

    reading: Reading = field(default_factory=Reading)
    split: str = ""
    folder_class: str = ""
    class_path: str = ""
    classes: tuple[str, ...] = ()
    folder_classes: tuple[str, ...] = ()
    derived: tuple[tuple[str, str], ...] = ()
    doubt: str = ""


@dataclass(frozen=True)
class Input:
    """What a recipe's `load` gets: one media file with all that is known about it, or one part of a corpus.

    Its sidecars are read when a property first needs them, and a bad one raises an InputError.

    name: unique in a build, and unchanged if the inputs are moved. It seeds the input's random choices.
    file: the media file or corpus. Several inputs may share one, as the parts of a corpus do.
    sidecars: the files that belong to it, such as subtitles. If an input table names a `transcript` file, that is
        the only transcript among them.
    columns: its row of an input table, without `path`.
    part: (index, count) for a part of a corpus, or None.
    """

    name: str
    file: File
    sidecars: tuple[File, ...] = ()
    columns: Mapping[str, Any] = field(default_factory=dict)
    part: tuple[int, int] | None = None
    _context: Context = field(default_factory=Context, repr=False, compare=False)
    _content: Content | None = field(default=None, repr=False, compare=False)
    _location: str = field(default="", repr=False, compare=False)  # of the corpus, if `file` is an expanded copy

    @property
    def cut(self) -> Cut | None:
        """The stretch of the recording, with `start_s` and `end_s`, or None. The toolkit reads only that stretch."""
        return self.file.cut

    @property
    def texts(self) -> tuple[str, ...]:
        """Its captions: from its table, else its .json sidecar, else its .txt. For speech, see `find_transcript`."""
        return self._texts[0]

    @property
    def text_source(self) -> str:
        """Where `texts` are from: "a table", "sidecar files", or "" if there are none."""
        return self._texts[1] if self.texts else ""

    @property
    def listed_texts(self) -> tuple[str, ...]:
        """Those of `texts` that its table gives. No sidecar is read."""
        return _texts_of(self.columns, self.name)

    @property
    def labels(self) -> tuple[str, ...]:
        """The names of its classes: from its table, else its .cls or .json sidecar, else its folder."""
        return self._labels[0]

    @property
    def label_source(self) -> str:
        """Where `labels` are from: "a table", "sidecar files", "folder names", or "" if there are none."""
        return self._labels[1] if self.labels else ""

    @property
    def classes(self) -> tuple[str, ...]:
        """All the classes in the order of their numbers, if its publisher lists them. `census` finds them otherwise."""
        listed = self.columns.get(CLASSES)
        if isinstance(listed, tuple):
            return listed
        of_folders = (
            self._context.folder_classes if self._context.folder_classes and self.label_source == FOLDERS else ()
        )
        return labels_in(listed, self.name) or self._context.classes or of_folders

    @property
    def split(self) -> str:
        """The split that it was published in: "train", "validation" or "test". `--holdout` then divides "train"."""
        return self._context.reading.split(self._context.split)

    @cached_property
    def group(self) -> str:
        """What `--holdout` keeps in one split: its speaker, its `--holdout-by` cell, or else its file's content."""
        if self.part or self._context.reading.by_name:
            return self.name if self.part else self.file.name
        return self._stated_group or f"content {self._content.key if self._content else content_key(self.file):016x}"

    @cached_property
    def cells(self) -> Mapping[str, Any]:
        """The keys of its .json sidecar, and over them those of its `columns` that are not empty."""
        return self._described | {name: cell for name, cell in self.columns.items() if not is_empty(cell)}

    def group_or(self, own: str | None) -> str:
        """The group of a row to which the recipe gives a group of its `own`. That counts, unless `--holdout-by` does.

        Args:
            own: the row's `group`, or None.
        """
        return self.group if not own or (self._context.reading.holdout_by and self._stated_group) else own

    def sidecar(self, suffix: str) -> File | None:
        """The first sidecar whose name ends in a suffix, in any letter case, or None.

        Args:
            suffix: such as ".txt" or ".info.json". The recipe must list its last part in `Accepts(sidecars=...)`.

        Example:
            >>> item.sidecar(".txt").name
            'talk.txt'
        """
        return next((file for file in self.sidecars if file.name.lower().endswith(suffix.lower())), None)

    def _beside(self, *suffixes: str) -> str:
        return sidecar_text(self.file, self.sidecars, suffixes, self._context.reading.encoding)

    @cached_property
    def _described(self) -> dict[str, Any]:
        return json_cells(self._beside(".json"), f"{self.name}'s .json", self._context.reading.columns)

    @cached_property
    def _texts(self) -> tuple[tuple[str, ...], str]:
        if texts := self.listed_texts:
            return texts, TABLE
        return _texts_of(self._described, self.name) or captions_in(self._beside(".txt", ".lab")), SIDECARS

    @cached_property
    def _labels(self) -> tuple[tuple[str, ...], str]:
        if "label" in self.columns:  # even if the cell is empty: a folder's name would be of another kind
            return self._labels_of(self.columns), TABLE
        if labels := labels_in(self._beside(".cls"), self.name, "\n") or self._labels_of(self._described):
            return labels, SIDECARS
        return labels_in([self._context.folder_class], self.name), FOLDERS

    def _labels_of(self, cells: Mapping[str, Any]) -> tuple[str, ...]:
        """Semicolons separate labels. So do commas, which ImageNet's names hold, only in a column called `labels`."""
        cell = cells.get("label")
        if isinstance(cells.get(CLASSES), tuple) or self._context.classes or self._is_chosen("label"):
            return labels_in(cell, self.name)
        return labels_in(cell, self.name, ",;|" if find_column(tuple(cells), ("labels",)) else ";")

    def _is_chosen(self, role: str) -> bool:
        return any(role == each for each, _ in self._context.reading.columns)

    @cached_property
    def _stated_group(self) -> str:
        """The group that a column gives, or else a layout by the name of the file, or ""."""
        names = self._context.reading.group_by
        with suppress(InputError):  # a recipe that needs the sidecar reports it
            if names[:1] == ("label",) and self.labels:
                return group_named(self.labels[0])
            if names and self.part is None:
                return group_in(self.columns, names) or group_in(self._described, names) or _group_of(self.file)
        return ""


def _group_of(file: File) -> str:
    filename = file.name.rpartition("/")[2]
    return next((group_named(group) for layout in all_layouts().values() if (group := layout.group(filename))), "")


def _texts_of(cells: Mapping[str, Any], name: str) -> tuple[str, ...]:
    if texts := texts_in(cells.get("text"), name):
        return texts
    numbers = {column: int(match[1]) for column in cells if (match := NUMBERED_CAPTION.fullmatch(plain_name(column)))}
    in_order = sorted(numbers, key=numbers.__getitem__)
    return tuple(dict.fromkeys(text for column in in_order for text in texts_in(cells[column], name)))


def group_in(cells: Mapping[str, Any], names: tuple[str, ...]) -> str:
    """The group that the first of these columns with a value gives, or ""."""
    columns = filter(None, (find_column(tuple(cells), (name,)) for name in names))
    return next((group_named(cells[column]) for column in columns if not is_empty(cells[column])), "")


def group_named(cell: object) -> str:
    """An id that could be read in two ways stays as it is written, which tells it from all others in both."""
    written = str(cell).strip()
    return f"group {written if MAYBE_THOUSANDS.fullmatch(written) else class_name(cell)}"
