"""What objectives are made of. A component owns some stored fields, draws their views and checks them."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from shardkit.builders import Field, Row
from shardkit.builders._recipes._types import U64, Array

Faults = Iterable[tuple[str, str, Any]]  # a field, a fault, and a bool for each row


class Component:
    """The methods are those of a Recipe, for a share of its fields."""

    def fields(self) -> Sequence[Field]:
        raise NotImplementedError

    def views(self, rows: Sequence[Row], seeds: U64) -> dict[str, Any]:
        return {}

    def finish_settings(self) -> dict[str, Any]:
        return {}

    def check(self, stored: Mapping[str, Array]) -> Faults:
        return ()


def column(rows: Iterable[Row], name: str) -> Array:
    return np.array([row.values[name] for row in rows])
