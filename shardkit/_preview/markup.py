"""Builds HTML in which anything that is not made here stays text."""

import base64
import html
import io
from collections.abc import Iterable

import numpy as np

from shardkit._errors import require
from shardkit._format.fields import Array

_HEAT = np.array([[12, 10, 40], [96, 24, 120], [205, 70, 95], [250, 160, 70], [252, 250, 200]])


class Markup(str):
    """HTML, as opposed to text."""


def join(children: Iterable[object]) -> Markup:
    return Markup("".join(child if isinstance(child, Markup) else html.escape(str(child)) for child in children))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """`kind` is the class, and underscores in attributes are dashes."""
    named = {"class" if key == "kind" else key.replace("_", "-"): value for key, value in attributes.items()}
    opening = name + "".join(f' {key}="{html.escape(str(value))}"' for key, value in named.items())
    return Markup(f"<{opening}>" if name in ("img", "meta") else f"<{opening}>{join(children)}</{name}>")


def table(rows: Iterable[Iterable[object]]) -> Markup:
    return tag("table", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))


def in_view(view: int, *children: object) -> Markup:
    """Shown only while that view is chosen."""
    return tag("div", *children, data_view=view, **({"hidden": ""} if view else {}))


def photo(rgb: Array, description: str) -> Markup:
    """[height, width, 3] in [0, 1]."""
    return _image(np.round(np.clip(rgb, 0, 1) * 255), "jpeg", description)


def heat_map(values: Array, description: str) -> Markup:
    """[height, width], from its lowest value (dark) to its highest."""
    values = np.nan_to_num(values.astype(np.float32), posinf=0, neginf=0)
    level = (values - values.min()) / (np.ptp(values) or 1) * (len(_HEAT) - 1)
    rgb = np.stack([np.interp(level, range(len(_HEAT)), channel) for channel in _HEAT.T], -1)
    return _image(rgb, "png", description)


def _image(rgb: Array, kind: str, description: str) -> Markup:
    data = io.BytesIO()
    require("PIL.Image", "build").fromarray(rgb.astype(np.uint8)).save(data, kind, quality=88)
    return tag("img", src=f"data:image/{kind};base64,{base64.b64encode(data.getvalue()).decode()}", alt=description)
