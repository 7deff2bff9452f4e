"""Writes docs/reference.md from the docstrings of the public names and the help of the commands.

A test fails if the page is out of date.

python -m tools.make_reference
"""

import dataclasses
import importlib
import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import click

from shardkit._cli import main
from shardkit._format.kinds import Kind

PAGE = Path(__file__).parents[1] / "docs/reference.md"
MODULES = (
    "shardkit",
    "shardkit.readers.torch",
    "shardkit.readers.jax",
    "shardkit.readers.transformers",
    "shardkit.readers.video",
    "shardkit.readers.schedule",
    "shardkit.builders",
    "shardkit.builders.media",
    "shardkit.builders.text",
    "shardkit.builders.models",
    "shardkit.ops",
)
# Programs get these from public functions, and never import them.
RETURNED = {
    "Mix": "shardkit.readers._mixing",
    "Feed": "shardkit.readers._feed",
    "Report": "shardkit._verify.report",
    "Problem": "shardkit._verify.report",
    "Summary": "shardkit.builders._engine.commit.summary",
}
NOT_CONSTRUCTED = {"Dataset", "Media", *RETURNED}
OPENING = """# Reference

Every public name with its docstring, and [every command](#command-line) with its help. `python -m tools.make_reference`
writes this page, so make changes in the source. In the examples, `item` is an `Input` for a short video with its
sidecars, `book` and `table` are those for a text file and a JSON Lines file, and `job` is a `Job`.
"""
_ENTRY = re.compile(r"(\w+(?:, \w+)*): (.*)", re.DOTALL)


def markdown(docstring):
    """Descriptions of arguments and attributes become lists, and examples become code."""
    for paragraph in re.split(r"\n\n(?=\S)", inspect.cleandoc(docstring)):
        title, _, body = paragraph.partition("\n")
        if title == "Example:":
            yield f"```pycon\n{textwrap.dedent(body)}\n```"
            continue
        entries = re.split(r"\n(?=\w+(?:, \w+)*: )", textwrap.dedent(body) if title == "Args:" else paragraph)
        if all(map(_ENTRY.fullmatch, entries)) and entries[0][0].islower():
            found = (_ENTRY.fullmatch(" ".join(entry.split())) for entry in entries)
            yield "\n".join(f"- `{entry[1]}`: {entry[2]}" for entry in found)
        else:
            yield paragraph


def call(name, function):
    """Without types, whose spelling differs between versions of Python."""

    def plain(parameter):
        default = sorted(parameter.default) if isinstance(parameter.default, frozenset) else parameter.default
        return parameter.replace(annotation=parameter.empty, default=default)

    parameters = [
        plain(each) for each in inspect.signature(function).parameters.values() if each.name not in ("self", "cls")
    ]
    return name + str(inspect.Signature(parameters)).replace("<factory>", "...")


def own_docstring(thing):
    """Not the one that a dataclass makes up."""
    text = thing.__doc__ or ""
    return "" if inspect.isclass(thing) and text.startswith(f"{thing.__name__}(") else text


def members(kind):
    for name, member in vars(kind).items():
        if name.startswith("_"):
            continue
        if isinstance(member, property | cached_property):
            yield name, member
        elif inspect.isfunction(function := getattr(member, "__func__", member)):
            yield call(name, function), function


def section(name, thing):
    yield f"### `{name}`"
    if not callable(thing):
        values = sorted(thing) if isinstance(thing, frozenset | dict) else []
        yield " ".join(f"`{value}`" for value in values) or "The installed version, as text."
        return
    is_made_by_users = inspect.isfunction(thing) or "__init__" in vars(thing) or dataclasses.is_dataclass(thing)
    if is_made_by_users and name not in NOT_CONSTRUCTED:
        yield "```python\n" + textwrap.fill(call(name, thing), 116, subsequent_indent="    ") + "\n```"
    yield from markdown(own_docstring(thing))
    for heading, member in members(thing) if inspect.isclass(thing) else ():
        yield f"#### `{name}.{heading}`"
        yield from markdown(member.__doc__) if member.__doc__ else ()


def documented():
    """Each module's heading and docstring, with its names."""
    for name in MODULES:
        module = importlib.import_module(name)
        yield f"`{name}`", module.__doc__, {key: getattr(module, key) for key in module.__all__}
    returned = {name: getattr(importlib.import_module(home), name) for name, home in RETURNED.items()}
    yield "What they return", "Their methods and attributes are public, but their import paths are not.", returned


def commands():
    """At a fixed width, whatever the terminal's is."""
    top = click.Context(main, info_name="shardkit", terminal_width=110, **main.context_settings)
    for context in [top, *(click.Context(command, top, name) for name, command in sorted(main.commands.items()))]:
        if context is not top:
            yield f"### `{context.command_path}`"
        yield f"```text\n{context.get_help()}\n```"


def page():
    parts, homes = [OPENING.rstrip()], {}
    for heading, docstring, names in documented():
        parts += [f"## {heading}", *markdown(docstring)]
        repeated = [name for name, thing in names.items() if homes.setdefault(id(thing), heading) != heading]
        if repeated:
            parts.append(f"It also has {', '.join(f'`{name}`' for name in repeated)}, which are described above.")
        for name, thing in names.items():
            parts += section(name, thing) if name not in repeated else ()
    parts += ["## Kinds", *markdown(Kind.__doc__), "## Command line", *commands()]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
