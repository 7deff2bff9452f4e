"""Builds HTML in which anything that is not made here stays text."""

import base64
import html
from collections.abc import Iterable


class Markup(str):
    """HTML, as opposed to text."""


def join(children: Iterable[object]) -> Markup:
    return Markup("".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`css` is the class, underscores in attributes are dashes, and an attribute that is None is left out."""
    named = {"class" if key == "css" else key.replace("_", "-"): value for key, value in attributes.items()}
    opening = name + "".join(f' {k}="{html.escape(str(v))}"' for k, v in named.items() if v is not None)
    return Markup(f"<{opening}>" if name in ("img", "meta") else f"<{opening}>{join(children)}</{name}>")


def table(rows: Iterable[Iterable[object]]) -> Markup:
    return tag("table", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def in_views(views: Iterable[int], *children: object) -> Markup:
    """Shown only while one of these views is chosen."""
    views = list(views)
    return tag("div", *children, data_views=" ".join(map(str, views)), hidden=None if 0 in views else "")


def remark(*parts: object) -> Markup:
    """Small print under a drawing. Empty parts are left out."""
    said = [part for part in parts if part]
    return tag("p", said[0], *(join([" · ", part]) for part in said[1:]), css="remark") if said else Markup()


def data_url(media_type: str, data: bytes) -> str:
    return f"data:{media_type};base64,{base64.b64encode(data).decode()}"
