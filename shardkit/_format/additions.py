"""The columns that one `shardkit add` stored beside a dataset's shards."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Self

from shardkit._format.fields import Field
from shardkit._format.schema import Schema
from shardkit._format.schema_json import schema_json

if TYPE_CHECKING:
    from shardkit._format.manifest import Manifest

ADDED_SHARD = "added-"  # how the name of a shard of added arrays begins


@dataclass(frozen=True)
class Addition:
    """key: stands for what made it. source: says that in words. names: its columns that were not replaced since.
    schema: of the columns that batches hold, if any.

    By the name of each shard that it covers, `shards` has the name, bytes, digest and salts of the shard that holds
    those columns, and `tables` the digest of the Parquet file with its columns of the table. weights: the digest of the
    model's, if a model made it and they are known.
    """

    key: str
    source: str
    names: list[str]
    schema: Schema | None
    shards: dict[str, list[Any]] = field(default_factory=dict)
    tables: dict[str, str] = field(default_factory=dict)
    weights: str = ""

    @property
    def fields(self) -> list[Field]:
        return [each for name, each in self.schema.fields.items() if name in self.names] if self.schema else []

    def covers(self, shard: str) -> bool:
        return shard in self.shards or shard in self.tables

    def listing(self, beside: Mapping[str, Any]) -> dict[str, Any]:
        """The listing of its shard for one of the dataset's shards. If it has none, a stand-in that cannot be read."""
        name, size, digest, salts = self.shards.get(beside["name"], ("missing", 0, "", "0" * 48))
        own = {"name": name, "bytes": size, "digest": digest, "salts": salts, "lengths": f"0 {beside['rows']}"}
        return {**beside, **own}

    def manifest(self, dataset: "Manifest") -> "Manifest":
        """For reading its arrays. Its shards are in the same order as the dataset's."""
        assert self.schema
        beside = (
            dict(zip(dataset.shards, values, strict=True)) for values in zip(*dataset.shards.values(), strict=True)
        )
        own = [self.listing(listing) for listing in beside]
        shards = {column: [listing[column] for listing in own] for column in dataset.shards}
        return type(dataset)(self.schema, shards=shards, borrowed=dataset.borrowed)

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"schema": self.schema and schema_json(self.schema)}

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        schema = Schema.from_json(data["schema"]) if data["schema"] else None
        return cls(
            data["key"], data["source"], data["names"], schema, data["shards"], data["tables"], data.get("weights", "")
        )
