"""The reference page is that of today's docstrings, and leaves no public name out. The chart is up to date too."""

import inspect
import re

from benchmarks import chart
from tools import make_reference


def test_the_page_is_up_to_date():
    assert make_reference.PAGE.read_text() == make_reference.page(), "run python -m tools.make_reference"


def test_the_chart_shows_the_benchmarks_figures():
    rows = chart.read_table((chart.DOCS / "benchmarks.md").read_text())
    assert len(rows) > 5
    assert chart.CHART.read_text() == chart.svg(rows), "run python -m benchmarks.chart"


def test_it_covers_the_public_modules():
    architecture = make_reference.PAGE.with_name("architecture.md").read_text()
    assert set(re.findall(r"^\| `(shardkit[\w.]*)` \|", architecture, re.MULTILINE)) == set(make_reference.MODULES)


def test_every_public_name_and_method_has_a_docstring():
    bare = []
    for _, _, names in make_reference.documented():
        for name, thing in names.items():
            members = make_reference.members(thing) if inspect.isclass(thing) else ()
            bare += [name] if callable(thing) and not make_reference.own_docstring(thing) else []
            bare += [f"{name}.{heading}" for heading, member in members if not member.__doc__]
    assert bare == []
