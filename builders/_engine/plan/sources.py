"""The sources that a build takes: all that the user named, or those that hold the first `--limit` inputs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from shardkit._errors import InputError, UsageError
from shardkit.builders._engine.request.request import Request
from shardkit.builders._faults import blame_input
from shardkit.builders._registry import RecipeType
from shardkit.builders._sources.access import watch_accesses
from shardkit.builders._sources.decoding import check_encoding
from shardkit.builders._sources.finding import Source
from shardkit.builders._sources.finding.search import Found, find
from shardkit.builders._sources.finding.sources import TarSource
from shardkit.builders._sources.input import Input


def find_sources(specs: Sequence[str], recipe: RecipeType, request: Request) -> Found:
    encoding = request.settings.get("encoding")
    try:
        encoding = encoding and check_encoding(str(encoding))
    except UsageError:
        if request.code is None:
            raise
        encoding = None  # a custom recipe may mean something else by the name, such as "mulaw"
    found = find(specs, recipe.accepts, encoding)
    return found if request.limit is None else _first_inputs(found, request.limit)


def inputs_of(source: Source) -> Iterator[Input | InputError]:
    try:
        yield from source.inputs()
    except Exception as error:
        yield blame_input(source.name, error)


def _first_inputs(found: Found, limit: int) -> Found:
    sources: list[Source] = []
    for source in found.sources:
        if limit == 0:
            # Files that were skipped count only as far as the build goes, or a trial would report the whole corpus.
            return Found(sources, [error for error in found.skipped if error.name <= sources[-1].name])
        count = 1
        if isinstance(source, TarSource):
            source, count = _first_members(source, limit)
        sources.append(source)
        limit -= count
    return Found(sources, found.skipped)


def _first_members(tar: TarSource, limit: int) -> tuple[TarSource, int]:
    """The tar with at most `limit` inputs, and how many it has."""
    taken, later, count = set[str](), set[str](), 0
    with watch_accesses():
        for item in inputs_of(tar):
            if count < limit:
                taken.add(item.name)
                count += isinstance(item, Input)
            elif item.name != tar.name:
                later.add(item.name)
    return (replace(tar, only=frozenset(taken), later=frozenset(later)) if later else tar), count
