"""Checks what a manifest remembers of its build. Only builds and tools use that."""

from collections.abc import Mapping
from typing import Any

from shardkit._format.forms import check_form
from shardkit._format.manifest_checks import check_range
from shardkit._format.schema import COMPRESSORS, MAX_VIEWS

_REQUEST = {
    "recipe": str,
    "code": str | None,
    "settings": dict,
    "files": {str: str},
    "views": int,
    "seed": int,
    "holdout": int | float,
    "compressor": str,
    "shard_size": int,
    "unit_size": int,
    "contents?": {str: str},
    "limit?": int,
    "registered?": bool,
    "holdout_by?": str,
    "layout?": str,
    "columns?": {str: str},
}
_TALLY = {"dropped": {str: int}, "counts": {str: int}, "notes": [str]}
_SUMMARY = {
    **{f"{key}?": form for key, form in _TALLY.items()},
    "files?": {str: str},
    "request?": _REQUEST,
    "splitting?": {"as_train": str, "by_speaker": bool, "moved": {str: str}},
    "changes?": {str: str},
}


def check_summary(summary: Mapping[str, Any]) -> None:
    """Raises a ValueError."""
    check_form(summary, _SUMMARY, "summary")
    if "request" in summary:
        check_form(summary, _TALLY, "summary")
        request = summary["request"]
        ranges = {"views": (1, MAX_VIEWS + 1), "seed": (0, 2**63), "holdout": (0, 1)}
        for key, (low, stop) in ranges.items():
            check_range(f"summary.request.{key}", [request[key]], low, stop)
        if request["compressor"] not in COMPRESSORS or min(request["shard_size"], request["unit_size"]) < 1:
            raise ValueError("summary.request has a wrong compressor or size")
