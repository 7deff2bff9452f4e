"""One self-contained page that shows what a dataset's batches hold."""

import base64
import hashlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

from shardkit._errors import ShardkitError
from shardkit._format.damage import reporting_damage
from shardkit._format.fields import Array
from shardkit._preview import reserve
from shardkit._preview.examples import Examples
from shardkit._preview.markup import Markup, remark, tag
from shardkit._preview.originals import NOT_FOUND, Originals
from shardkit._preview.overview import overview
from shardkit._preview.player import Player
from shardkit._preview.rows import row_section
from shardkit._preview.sample import Sample
from shardkit._terminal import counted, first_few
from shardkit._units import format_size
from shardkit.readers._dataset import Dataset

MOST_BYTES = 40_000_000  # no further row is added to a page of this size


@dataclass(frozen=True)
class PreviewArgs:
    """The command's options of the same names. options: keywords for the finish."""

    where: str | None = None
    recipe: str | None = None
    finish: str | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    inputs: Sequence[str] = ()


def page(
    dataset: Dataset,
    title: str,
    rows: Sequence[int] | None = None,
    args: PreviewArgs | None = None,
    warn: Callable[[str], object] = lambda _: None,
) -> str:
    """Without `rows`, a few that are evenly spread. The page shows what `warn` is told, too."""
    args, player = args or PreviewArgs(), Player()
    with reporting_damage(f"{dataset._storage.where} cannot be shown"), ExitStack() as closing:
        examples = Examples(dataset, args.recipe, args.finish, args.options)
        matching = None if args.where is None else _matching(dataset, args.where)
        if rows is None:
            among = range(len(dataset)) if matching is None else matching
            count = min(len(among), 2 if examples.recipe == "reserve" else 6)
            rows = [int(among[place * len(among) // count]) for place in range(count)]
        originals = Originals(examples, args.inputs, player, closing)
        sections = list(_sections(examples, rows, player, originals))
        cards = overview(
            examples, Sample(examples, dataset if matching is None else dataset.select(matching, keep_views=True))
        )
    warnings = list(_warnings(args, len(rows) - len(sections), player, originals))
    for warning in warnings:
        warn(warning)
    notes = [*_notes(examples, args, matching), *(tag("p", f"Warning: {each}", css="doubt") for each in warnings)]
    if originals.asked and examples.recipe_type and not args.inputs:
        notes.append(remark("To hear the rows, add --inputs with the inputs of the build."))
    return _document(title, _header(examples, title), tag("section", *notes, css="notes"), cards, *sections)


def _matching(dataset: Dataset, where: str) -> Array:
    rows: Array = dataset.table(where, ["row"])["row"].to_numpy()
    if not len(rows):
        raise ShardkitError(
            f"no row of the {dataset.split} split of {dataset._storage.where} meets {where!r:.200}; "
            "`shardkit rows` shows what they hold"
        )
    return rows


def _sections(examples: Examples, rows: Sequence[int], player: Player, originals: Originals) -> Iterator[Markup]:
    size = 0
    for row in rows:
        if examples.recipe == "reserve":
            section = reserve.row_section(examples, row, originals)
        else:
            section = row_section(examples, row, player, originals)
        yield tag("section", tag("h2", f"Row {row}"), section, css="row")
        if (size := size + len(section)) > MOST_BYTES:
            return


def _warnings(args: PreviewArgs, rows_left_out: int, player: Player, originals: Originals) -> Iterator[str]:
    if rows_left_out:
        yield f"the page reached {format_size(MOST_BYTES)}, so it lacks the last {counted(rows_left_out, 'row')}."
    if player.left_out:
        yield f"the page has no room for {counted(player.left_out, 'more sound')}; choose fewer --rows."
    for reason in dict.fromkeys(originals.faults.values()):
        names = [name for name, own in originals.faults.items() if own == reason]
        yield from first_few(names, f"these sources cannot be heard ({reason})")
    if NOT_FOUND in originals.faults.values():
        yield "give --inputs the same folders, tables or tars as the build."
    if args.inputs and not originals.asked:
        yield "--inputs was not used, since these rows hold their sound themselves, or have none."


def _notes(examples: Examples, args: PreviewArgs, matching: Array | None) -> Iterator[Markup]:
    if matching is not None:
        text = f" holds for {len(matching):,} of {counted(len(examples.dataset), 'row')}."
        yield tag("p", tag("code", tag("bdi", args.where)), text, " The rows below, and the sample, are among those.")
    if examples.given_finish or args.options:
        name = examples.given_finish.name if examples.given_finish else "finish"
        options = ", ".join(f"{key}={value!r}" for key, value in args.options.items())
        yield tag("p", "The examples come from ", tag("code", name), f", with {options}." if options else ".")
    elif examples.manifest.recipe and not examples.finishes:
        wanted = "--finish my_module:finish" if args.recipe else "--recipe my_module:MyRecipe"
        yield tag("p", f"The finish of this recipe was not found. To see finished examples, add {wanted}.")


def _header(examples: Examples, title: str) -> Markup:
    dataset, shown = examples.dataset, len(examples.views)
    views = f"{counted(dataset.views, 'view')} a row" + (f", {shown} of them shown" if shown < dataset.views else "")
    facts = [
        dataset.recipe or "written arrays",
        f"{dataset.split} split of version {dataset.version}",
        counted(len(dataset), "row"),
        "fresh draws in every epoch" if examples.manifest.schema.seed else views,
        *([] if examples.finishes else ["shown as stored"]),
    ]
    stepper = tag(
        "nav",
        tag("button", "←", id="previous", aria_label="previous view"),
        tag("select", *(tag("option", view) for view in examples.views), id="view", aria_label="view"),
        tag("button", "→", id="next", aria_label="next view"),
        hidden="" if shown == 1 else None,
    )
    return tag("header", tag("h1", title), tag("p", " · ".join(facts)), stepper)


def _document(title: str, *parts: Markup) -> str:
    style, script = (Markup((files(__name__) / name).read_text(encoding="utf-8")) for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = (
        "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'; "
        f"script-src 'sha256-{digest}'; base-uri 'none'; form-action 'none'"
    )
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: shardkit preview"),
        tag("style", style),
    )
    return f"<!doctype html>\n{tag('html', head, tag('body', *parts, tag('script', script)), lang='en')}\n"
