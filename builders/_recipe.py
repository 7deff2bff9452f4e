"""The interface between a recipe and the build. Ours and users' recipes use the same one."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, TypeVar

import numpy as np

from shardkit._errors import UsageError
from shardkit._format.fields import Array, Field, Seed, Window
from shardkit._format.hashing import U64
from shardkit.builders._job import Job
from shardkit.builders._settings import Settings
from shardkit.builders._sources.files import Accepts
from shardkit.builders._sources.input import Input

S = TypeVar("S", bound=Settings)


@dataclass(slots=True)
class Row:
    """What a recipe stores for one example. `Recipe.load` and `Recipe.pack` yield rows.

    values: an array for each of the recipe's fields, by name, except for the view fields.
    origin: JSON data about where the row came from, such as its source and times. `Dataset.describe` returns it.
    group: rows with the same group go to the same split. By default it is the input's.
    """

    values: Mapping[str, Any]
    origin: Mapping[str, Any] = field(default_factory=dict)
    group: str | None = None


@dataclass(slots=True)
class Piece:
    """Something that is not yet a row, such as a short document. `Recipe.load` yields it, and `Recipe.pack` makes rows.

    value: anything that can be pickled. `pack` receives it.
    group: pieces with the same group go to the same split. By default it is the input's.
    """

    value: Any
    group: str | None = None


class Recipe(Generic[S]):
    """The base class of a recipe, which turns inputs into rows. Set `accepts`, and define `fields` and `load`.

    A build calls `prepare` once. Each worker then makes the recipe from the result, and calls `load` on each input,
    `pack` on the pieces, and `views` on each shard. Draw only from the generators and seeds that these methods are
    given. A subclass may set the first five of these attributes, and its methods can read the last two:

    name: the name that the dataset records. The default is that of the class.
    accepts: an `Accepts`, which says which files are inputs.
    settings_type: the recipe's subclass of `Settings`.
    default_views: the views of each row, unless the build asks for others. Without view fields there is one.
    compact_settings: the settings that `--compact` chooses, for smaller rows.
    settings: the settings that `prepare` returned.
    assets: the files that `prepare` returned, as bytes by name.
    """

    name: ClassVar[str]
    settings_type: ClassVar[type[Settings]] = Settings
    accepts: ClassVar[Accepts]
    default_views: ClassVar[int] = 10  # a recipe without view fields has one view, whatever this says
    compact_settings: ClassVar[Mapping[str, Any]] = {}  # what `--compact` sets, for smaller rows

    def __init__(self, settings: S, assets: Mapping[str, bytes]) -> None:
        """Keep this cheap, and load models on first use: `verify` and `views` make recipes too."""
        self.settings = settings
        self.assets = assets

    @classmethod
    def prepare(cls, settings: S, inputs: Iterable[Input], job: Job) -> tuple[S, dict[str, bytes]]:
        """Decide what all rows share, before any is loaded. Returns the final settings, and the assets.

        Assets are files that the dataset keeps, as bytes by name, such as "tokenizer.json". An append does not call
        this again.

        Args:
            settings: the user's settings. Return a changed copy if the inputs decide some, such as the class names.
            inputs: all the inputs of the build. They can be iterated more than once, and `census` counts them.
            job: a random generator, and counters for the summary.
        """
        return settings, {}

    def extend(self, inputs: Iterable[Input], job: Job) -> S:
        """The dataset's settings after an append, such as with further classes. What the user set stays as it is.

        The fields, and the meaning of the rows that are stored, must not change.

        Args:
            inputs: the new inputs.
            job: counters for the summary.
        """
        return self.settings

    @classmethod
    def class_folders(cls, settings: S) -> bool | None:
        """Whether a folder's name is the label of an input that has no other. None means: if the folders differ.

        Args:
            settings: the user's or, in an append, the dataset's.
        """
        return None

    @property
    def inputs_at_once(self) -> int:
        """How many inputs a worker with a GPU loads together, so that `models.batched` can put them in one batch."""
        return 1

    def fields(self) -> Sequence[Field | Window | Seed]:
        """Declare what is stored: a `Field` for each array, any `Window`s, and a `Seed` for fresh draws."""
        raise NotImplementedError(f"{type(self).__name__} must define fields()")

    def load(self, item: Input, job: Job) -> Iterable[Row | Piece]:
        """Read one input, and yield its `Row`s, or `Piece`s for `pack`.

        Raise `InputError` for a bad input. The build then discards all that this input gave, and goes on.

        Args:
            item: the file, with its texts, labels, sidecars and columns.
            job: a random generator for this input, and counters for what is left out.
        """
        raise NotImplementedError(f"{type(self).__name__} must define load()")

    def pack(self, pieces: Iterator[Any], job: Job) -> Iterable[Row]:
        """Yield `Row`s that are made from the pieces of several inputs. Needed only if `load` yields `Piece`s.

        It is called once for each split of each unit, which is a run of inputs that is built as a whole.

        Args:
            pieces: the `value` of each piece, in the order of the inputs.
            job: a random generator, and counters for what is left over.
        """
        raise NotImplementedError(f"{type(self).__name__}.load() gave a Piece, so it must define pack()")

    def view(self, row: Row, rng: np.random.Generator) -> Mapping[str, Any]:
        """Draw one view of a row, such as a mask. Returns an array for each field that has `per="view"`, by name.

        Args:
            row: the row. Its `values` are read-only arrays of the declared types, and its origin is empty.
            rng: the random generator of this view.
        """
        raise NotImplementedError(f"{type(self).__name__} declares view fields, so it must define view()")

    def views(self, rows: Sequence[Row], seeds: U64) -> Mapping[str, Any]:
        """Draw all the views of a shard. Returns, for each view field, values that are indexed [row][view].

        By default it calls `view` for each. Override it to draw many views at once, or views that point at other rows.

        Args:
            rows: the shard's rows, in their stored order.
            seeds: a uint64 array [rows, views], with a seed for each view.
        """
        drawn = [
            [self.view(row, np.random.default_rng(seed)) for seed in row_seeds]
            for row, row_seeds in zip(rows, seeds.tolist(), strict=True)
        ]
        return {key: [[view[key] for view in views] for views in drawn] for key in drawn[0][0]}

    def updatable(self) -> Mapping[str, Sequence[str]]:
        """For `shardkit update`: the columns that `update` can correct, each with the fields that depend on it.

        The column "text" stands for a row's texts, and "label" for its labels. View fields that are named here are
        drawn again. No media is read for that: a large or ragged row field that is not named holds zeros.
        """
        return {}

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        """Correct a stored row. Returns the values that change, and the keys of its origin that change.

        Give what `load` would give for the corrected input. Raise `InputError` for a bad cell, which stops the update.

        Args:
            row: its origin, and its values of the row and basis fields that `updatable` names.
            cells: the new value of each column that changes. "text" and "label" are tuples, as `Input.texts` and
                `Input.labels` are. It is empty after `with_tokenizer`: encode the origin's text again.
            job: counters for the summary.
        """
        raise NotImplementedError(f"{type(self).__name__} has updatable columns, so it must define update()")

    def with_tokenizer(self, name: str, job: Job) -> tuple[S, dict[str, bytes]]:
        """For `shardkit update --tokenizer`: the settings that `prepare` would now return, and the assets that differ.

        Args:
            name: the new tokenizer, as `text.make_tokenizer` takes it.
            job: counters for the summary.
        """
        raise UsageError(f"{type(self).__name__} does not define with_tokenizer(); build the dataset again")

    def finish_settings(self) -> Mapping[str, Any]:
        """JSON data that `finish` receives as its `settings`. Datasets can be mixed only if theirs are equal.

        It is stored without credentials, and an absolute path keeps only its last name, so give values and not paths.
        """
        return {}

    def finish_kinds(self) -> Mapping[str, str | Mapping[str, Any]]:
        """For `shardkit preview`: what the keys of a finished example are, each as in `Field(kind=...)`.

        A nested key is "outer/inner". Keys that an example lacks are passed over, and those left out are guessed.
        """
        return {}

    def check(self, stored: Mapping[str, Array]) -> Iterable[tuple[str, str, Array]]:
        """Check a stored batch, for `shardkit verify`. Yields a tuple for each rule that the rows must follow.

        A tuple holds a field's name, the fault in words, and a bool for each row that is True if the row has the fault.

        Args:
            stored: a batch as the loader gives it, before `finish`.
        """
        return ()

    def survey(self, item: Input) -> tuple[float, str]:
        """Look at an input quickly, for `--dry-run`. Returns about how many rows it gives, and a text to show.

        The text says what the input is paired with, such as its label. Raise the `InputError` that `load` would raise,
        if that is quick to find out.

        Args:
            item: the input, as `load` would receive it.
        """
        return 1.0, ", ".join(sidecar.name for sidecar in item.sidecars)

    def advise(self, dropped: Mapping[str, int]) -> str:
        """Advice for the error that the user sees when a build gives no row, such as which setting to change.

        Args:
            dropped: how much was left out, by reason. For failed inputs, the reason starts with "inputs: ".
        """
        return ""
