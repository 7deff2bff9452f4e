"""One self-contained page that shows what a dataset's batches hold."""

import base64
import hashlib
from collections.abc import Sequence
from importlib.resources import files

from shardkit._format.forms import reporting_damage
from shardkit._preview import arrays, reserve
from shardkit._preview.examples import Examples
from shardkit._preview.markup import Markup, tag
from shardkit._preview.overview import overview
from shardkit._terminal import counted
from shardkit.readers._dataset import Dataset


def page(dataset: Dataset, title: str, rows: Sequence[int]) -> str:
    examples = Examples(dataset)
    show = reserve.row_section if examples.recipe == "reserve" else arrays.row_section
    with reporting_damage(f"{dataset._storage.where} cannot be shown"):
        sections = [tag("section", tag("h2", f"Row {row}"), show(examples, row), kind="row") for row in rows]
        cards = overview(examples)
    style, script = (Markup((files(__name__) / name).read_text(encoding="utf-8")) for name in ("page.css", "page.js"))
    digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
    policy = f"default-src 'none'; img-src data:; style-src 'unsafe-inline'; script-src 'sha256-{digest}'"
    head = tag(
        "head",
        tag("meta", charset="utf-8"),
        tag("meta", http_equiv="Content-Security-Policy", content=policy),
        tag("meta", name="viewport", content="width=device-width, initial-scale=1"),
        tag("title", f"{title}: shardkit preview"),
        tag("style", style),
    )
    body = tag("body", _header(examples, title), cards, *sections, tag("script", script))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _header(examples: Examples, title: str) -> Markup:
    dataset, shown = examples.dataset, len(examples.views)
    facts = [
        dataset.recipe or "written arrays",
        f"{dataset.split} split of version {dataset.version}",
        counted(len(dataset), "row"),
        f"{counted(dataset.views, 'view')} a row" + (f", {shown} of them shown" if shown < dataset.views else ""),
        *([] if examples.finishes else ["shown as stored"]),
    ]
    stepper = tag(
        "nav",
        tag("button", "←", id="previous", aria_label="previous view"),
        tag("select", *(tag("option", f"view {view}") for view in examples.views), id="view", aria_label="view"),
        tag("button", "→", id="next", aria_label="next view"),
        **({"hidden": ""} if shown == 1 else {}),
    )
    return tag("header", tag("h1", title), tag("p", " · ".join(facts)), stepper)
