"""The sources that a build takes: all that the user named, or those that hold the first `--limit` inputs."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit._format.manifest import Manifest
from shardkit.builders._engine.plan.splitting import Splitting, group_columns, plan_splitting
from shardkit.builders._engine.request.request import Request
from shardkit.builders._faults import blame_input, blame_recipe
from shardkit.builders._job import Job
from shardkit.builders._registry import RecipeType
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.columns import parse_chosen
from shardkit.builders._sources.decoding import check_encoding, without_encoding_flag
from shardkit.builders._sources.files import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.search import Found, NoInputError, find, lone_split
from shardkit.builders._sources.finding.sources import BundleSource
from shardkit.builders._sources.input import Input, Reading

_ADVICE = (
    (IMAGE_SUFFIXES, "For images, try --recipe image"),
    (
        AUDIO_SUFFIXES,
        "For speech or sound, try --recipe audio, or --recipe whisper --tokenizer openai/whisper-small; "
        "for sounds with captions, --recipe clap",
    ),
    (VIDEO_SUFFIXES, "For videos, try --recipe video"),
)
_TEXT_SUFFIXES = (".txt", ".jsonl", ".tsv", ".csv")


@dataclass(frozen=True, kw_only=True)
class Planned(Found):
    """everything: the sources, with those beyond `--limit`."""

    splitting: Splitting
    everything: Sequence[Source]


def find_sources(specs: Sequence[str], recipe: RecipeType, request: Request, old: Manifest | None = None) -> Planned:
    """`old` is the dataset that they are to be appended to."""
    splitting = Splitting.of(old) if old else Splitting(by_speaker=recipe.accepts.by_speaker)
    with blame_recipe("looking at its settings"):
        class_folders = recipe.class_folders(
            recipe.settings_type.from_values(old.settings if old else request.settings)
        )
    reading = Reading(
        _encoding(request), request.layout, parse_chosen(request.columns), class_folders, holdout_by=request.holdout_by,
        group_by=group_columns(request.holdout_by, bool(splitting and splitting.by_speaker)), by_name=splitting is None,
    )  # fmt: skip
    if request.holdout_by == "path":
        reading.holdout_by = ""
    found = _search(specs, recipe, request, reading)
    notes = list(found.notes)
    with watch_accesses():
        # In an append, a name tells the new inputs from the old ones, unless those had it too.
        if not (old and splitting):
            reading.as_train = lone_split(found.sources)
        elif splitting.as_train and lone_split(found.sources) == splitting.as_train:
            reading.as_train = splitting.as_train
        if not old:
            splitting, more = plan_splitting(found.sources, reading, request.holdout, recipe.accepts.by_speaker)
            notes += more
    taken = found if request.limit is None else _first_inputs(found, request.limit)
    return Planned(taken.sources, taken.skipped, notes, splitting=splitting or Splitting(), everything=found.sources)


def _encoding(request: Request) -> str | None:
    encoding = request.settings.get("encoding")
    try:
        return check_encoding(str(encoding)) if encoding else None
    except UsageError:
        if request.code is None:
            raise
        return None  # a custom recipe may mean something else by the name, such as "mulaw"


def _search(specs: Sequence[str], recipe: RecipeType, request: Request, reading: Reading) -> Found:
    try:
        found = find(specs, recipe.accepts, reading)
    except NoInputError as error:
        raise NoInputError(f"the recipe {request.recipe} {error}. {_other_recipes(error.suffixes, recipe)}") from None
    except InputError as error:
        raise (error if "encoding" in request.settings else without_encoding_flag(error)) from None
    if "encoding" not in request.settings:
        found = replace(found, skipped=list(map(without_encoding_flag, found.skipped)))
    return found


def _other_recipes(suffixes: Counter[str], recipe: RecipeType) -> str:
    """Advice by the commonest kind of media or, without any, for text."""
    unread = [
        (sum(suffixes[s] for s in kind), advice) for kind, advice in _ADVICE if kind.isdisjoint(recipe.accepts.media)
    ]
    count, advice = max(unread, default=(0, ""))
    if not count and recipe.accepts.media and any(suffixes[suffix] for suffix in _TEXT_SUFFIXES):
        advice, count = "For text, try --recipe mlm or --recipe lm", 1
    return f"{advice}; `shardkit recipes` lists all" if count else "`shardkit recipes` lists the others"


def inputs_of(source: Source, job: Job | None = None) -> Iterator[Input | InputError]:
    try:
        yield from source.inputs(job)
    except Exception as error:
        yield blame_input(source.name, error)


def _first_inputs(found: Found, limit: int) -> Found:
    sources: list[Source] = []
    for source in found.sources:
        if limit == 0:
            # Files that were skipped count only as far as the build goes, or a trial would report the whole corpus.
            return Found(sources, [error for error in found.skipped if error.name <= sources[-1].name], found.notes)
        count = 1
        if isinstance(source, BundleSource):
            source, count = _first_members(source, limit)
        sources.append(source)
        limit -= count
    return replace(found, sources=sources)


def _first_members(bundle: BundleSource, limit: int) -> tuple[BundleSource, int]:
    """The bundle with at most `limit` inputs, and how many it has."""
    taken, later, count = set[str](), set[str](), 0
    with watch_accesses():
        for item in inputs_of(bundle):
            if count < limit:
                taken.add(item.name)
                count += isinstance(item, Input)
            elif item.name != bundle.name:
                later.add(item.name)
    return (replace(bundle, only=frozenset(taken), later=frozenset(later)) if later else bundle), count
