"""One type for a column whose shards were written apart, and may have found different ones."""

import json
from typing import Any

from shardkit._extras import require
from shardkit._table.parquet import Arrow, arrow


def compute() -> Any:
    return require("pyarrow.compute", "table")


def is_number(kind: Arrow) -> bool:
    return bool(arrow().types.is_integer(kind) or arrow().types.is_floating(kind))


def common_type(first: Arrow, second: Arrow) -> Arrow:
    pa = arrow()
    if first == second or pa.types.is_null(second):
        return first
    if pa.types.is_null(first):
        return second
    if pa.types.is_list(first) and pa.types.is_list(second):
        return pa.list_(common_type(first.value_type, second.value_type))
    if is_number(first) and is_number(second):
        return pa.int64() if pa.types.is_integer(first) and pa.types.is_integer(second) else pa.float64()
    return pa.string()


def converted(values: Arrow, kind: Arrow) -> Arrow:
    """NaN becomes null, since DuckDB takes it for the largest number: it would pass `score > 0.3`."""
    pa, pc = arrow(), compute()
    if pa.types.is_list(values.type) and pa.types.is_string(kind):
        return pa.array(
            [None if each is None else json.dumps(each, ensure_ascii=False) for each in values.to_pylist()], kind
        )
    if pa.types.is_string(values.type) and pa.types.is_floating(kind):
        values = pc.replace_substring(values, ",", ".")
    values = values.cast(kind, safe=False)
    if pa.types.is_floating(kind) and pc.any(is_nan := pc.is_nan(values)).as_py():
        return pc.if_else(is_nan, None, values)
    return values
