"""The field in which a row says where it came from."""

import json
from collections.abc import Mapping
from typing import Any

import numpy as np

from shardkit._errors import ShardkitError
from shardkit._format.fields import Array, Field

ORIGIN = Field("#origin", "uint8", (None,), per="basis")
_to_json = json.JSONEncoder(separators=(",", ":"), default=lambda array: array.tolist()).encode


def encode_origin(origin: Mapping[str, Any]) -> Array:
    try:
        text = _to_json(origin)
    except (TypeError, ValueError, AttributeError) as error:
        raise ShardkitError(f"a row's origin is not JSON data: {error}") from None
    return np.frombuffer(text.encode(), np.uint8)
