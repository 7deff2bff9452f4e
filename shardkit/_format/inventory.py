"""The files that a version of a dataset is made of, beside its manifest."""

from shardkit._format.manifest import Manifest


def table_file(digest: str) -> str:
    return f"tables/{digest}.parquet"


def compressed_file(digest: str) -> str:
    return f"tables/{digest}.zst"


def spare_asset_file(name: str, digest: str) -> str:
    """Where an asset lies while another version's has its plain name."""
    return f"assets/{name}.{digest}"


def shard_names(manifest: Manifest) -> set[str]:
    """The names of all its shards, with those of its additions."""
    return {*manifest.shards["name"], *(own[0] for addition in manifest.added for own in addition.shards.values())}


def table_files(manifest: Manifest) -> set[str]:
    """The paths of all its files in the folder `tables`."""
    digests = {
        manifest.removed,
        *manifest.tables.values(),
        *(d for each in manifest.added for d in each.tables.values()),
    }
    compressed = {manifest.barred, manifest.selection.get("digest"), *(digest for _, digest in manifest.born.values())}
    return {*map(table_file, filter(None, digests)), *map(compressed_file, filter(None, compressed))}


def field_bytes(manifest: Manifest) -> dict[str, int]:
    """Bytes on disk by field. Fields that share a record divide its bytes by their sizes."""
    sizes = {}
    for level in manifest.schema.levels.values():
        per_byte = manifest.array_bytes.get(level.records.name, 0) / (level.records.item_bytes - 8)
        for name, column in level.columns.items():
            own = sum(manifest.array_bytes.get(spec.name, 0) for spec in (column.array, column.sums) if spec)
            sizes[name] = own + round(per_byte * column.size)
    return sizes
