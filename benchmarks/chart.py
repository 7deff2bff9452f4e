"""Draws the README's chart from the table "The same examples" that benchmarks/peers.py prints.

    python -m benchmarks.chart [OUTPUT]

OUTPUT is a file with that table. By default it is docs/benchmarks.md.
"""

import sys
from html import escape
from itertools import dropwhile, takewhile
from pathlib import Path

DOCS = Path(__file__).parents[1] / "docs"
CHART = DOCS / "images/peers.svg"
NAMES_WIDTH, PANEL_WIDTH, BAR_WIDTH, TOP, LINE = 230, 290, 210, 40, 26


def read_table(text):
    """Each loader's name, its host CPU in training in ms, and its stored MB."""
    lines = dropwhile(lambda line: not line.startswith("| The same examples"), text.splitlines())
    header, _, *rows = ([cell.strip(" *") for cell in line.strip("|").split("|")] for line in takewhile(bool, lines))
    cpu, stored = header.index("CPU µs an example in training"), header.index("Stored, MB a row")
    return [(row[0].replace("`", ""), float(row[cpu].replace(",", "")) / 1e3, float(row[stored])) for row in rows]


def svg(rows):
    width, height = NAMES_WIDTH + 2 * PANEL_WIDTH, TOP + LINE * len(rows) + 8
    parts = [f'<rect width="{width}" height="{height}" fill="white"/>']
    for line, (name, *_) in enumerate(rows):
        parts.append(
            f'<text x="{NAMES_WIDTH - 12}" y="{TOP + LINE * line + 14}" text-anchor="end">{escape(name)}</text>'
        )
    for column, (title, unit) in enumerate(
        (("Host CPU for one example", "ms"), ("Stored size of one example", "MB")), 1
    ):
        left, most = NAMES_WIDTH + (column - 1) * PANEL_WIDTH, max(row[column] for row in rows)
        parts.append(f'<text x="{left}" y="24" font-weight="bold">{title}</text>')
        for line, row in enumerate(rows):
            top, length = TOP + LINE * line, BAR_WIDTH * row[column] / most
            colour = "#1a63c7" if row[0].startswith("shardkit") else "#9aa0a6"
            parts.append(f'<rect x="{left}" y="{top}" width="{length:.1f}" height="18" fill="{colour}"/>')
            parts.append(f'<text x="{left + length + 6:.1f}" y="{top + 14}">{row[column]:.2g} {unit}</text>')
    font = 'font-family="sans-serif" font-size="14"'
    opening = f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" {font}>'
    return "\n".join([opening, *parts, "</svg>\n"])


if __name__ == "__main__":
    CHART.write_text(svg(read_table(Path(sys.argv[1] if sys.argv[1:] else DOCS / "benchmarks.md").read_text())))
