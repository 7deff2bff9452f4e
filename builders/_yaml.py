"""Reads YAML into dicts, lists and text.

YAML's own rules for unquoted values read 1e-4 as text, the language `no` as false and 010 as eight. So such values are
kept as `Bare` text, and the setting's type decides what they mean.
"""

from typing import Any

from shardkit._errors import UsageError
from shardkit._extras import require

MAX_NESTING = 32
MAX_CHARACTERS = 1_000_000  # with each alias counted as all that it stands for
_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"nested too deeply; the limit is {MAX_NESTING} levels"


class Bare(str):
    """An unquoted value."""


def read_yaml(text: str) -> Any:
    yaml = require("yaml", "build")
    try:
        loader = yaml.SafeLoader(text)
        loader.yaml_implicit_resolvers = {"<": loader.yaml_implicit_resolvers["<"]}  # only <<, which merges mappings
        loader.yaml_constructors = {
            **{_TAG + kind: _text for kind in ("str", "int", "float", "bool", "null", "merge")},
            **{_TAG + kind: loader.yaml_constructors[_TAG + "seq"] for kind in ("seq", "python/tuple")},
            **{tag: loader.yaml_constructors[tag] for tag in (_TAG + "map", None)},
        }
        nodes = [loader.get_node() for _ in iter(loader.check_node, False)]
        documents = [node for node in nodes if node.value != ""]
        if len(documents) > 1:
            raise UsageError("holds several YAML documents; keep one")
        return loader.construct_document(_checked(documents[0])) if documents else {}
    except RecursionError:
        raise UsageError(_TOO_DEEP) from None
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        mark, problem = getattr(error, "problem_mark", None), getattr(error, "problem", error)
        where = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise UsageError(f"not valid YAML: {where}{' '.join(str(problem).split())[:200]}") from None


def _text(loader: Any, node: Any) -> str:
    text: str = loader.construct_scalar(node)
    return text if node.style else Bare(text)


def _checked(root: Any) -> Any:
    """PyYAML has no limits, and lets a key replace an earlier one."""
    count, waiting = 0, [(root, 0)]
    while waiting:
        node, depth = waiting.pop()
        count += 1 + (len(node.value) if node.id == "scalar" else 0)
        if depth > MAX_NESTING:
            raise UsageError(_TOO_DEEP)
        if count > MAX_CHARACTERS:
            raise UsageError(f"holds more than {MAX_CHARACTERS:,} characters once its aliases are expanded")
        if node.id == "sequence":
            waiting += [(item, depth + 1) for item in node.value]
        elif node.id == "mapping":
            waiting += [(item, depth + 1) for pair in node.value for item in pair]
            seen: dict[str, Any] = {}
            for key, _ in node.value:
                if key.id == "scalar" and seen.setdefault(key.value, key) is not key:
                    raise UsageError(f"line {key.start_mark.line + 1}: {key.value:.80} is set twice; keep one")
    return root
