"""The effects of a purge: the versions that it ends, and the copies of the data that it cannot delete."""

from collections.abc import Collection, Iterator, Sequence

from shardkit._format.entries import ShardEntry, content_key
from shardkit._format.manifest import Manifest, ended_manifest, manifest_file
from shardkit._format.stored_shard import listings
from shardkit._storage import Storage
from shardkit._terminal import counted
from shardkit._units import format_size

_ASSETS = {
    "tokenizer.json": "the tokenizer, if it was trained on their text",
    "tgt_tokenizer.json": "the targets' tokenizer, if it was trained on their text",
    "random_text.bin": "the text pool, from which other rows' random_text was drawn",
}


def versions_holding(storage: Storage, shards: Collection[str]) -> list[int]:
    """The open versions that list a shard with one of these content keys."""
    holding = (m for m in storage.open_versions() if any(content_key(each) in shards for each in listings(m)))
    return sorted(manifest.version for manifest in holding)


def purge_warnings(storage: Storage, entries: Sequence[ShardEntry]) -> Iterator[str]:
    size = format_size(sum(entry.listing["bytes"] for entry in entries))
    ended = versions_holding(storage, {content_key(entry.listing) for entry in entries})
    yield f"The purge rewrites {counted(len(entries), 'shard')} ({size}) and deletes the old files."
    yield (
        f"That ends {'versions' if len(ended) > 1 else 'version'} {', '.join(map(str, ended))} of {storage.where}: "
        "a job that reads an ended version will fail, and its loader states will no longer load."
    )
    for other in storage.borrowers():
        yield f"{other} reads shards from here, and fails if it needs one of these. Then select its rows again."


def end_purged_versions(storage: Storage, newest: Manifest) -> None:
    """From the oldest up, before any shard is deleted. So each version that still opens is whole."""
    for version in versions_holding(storage, set(newest.purged)) if newest.purged else ():
        if version < newest.version:
            storage.write(manifest_file(version), ended_manifest(newest.version))


def traces(manifest: Manifest) -> Iterator[str]:
    yield "The rows' bytes are gone from this dataset. What may still hold traces of them:"
    if manifest.recipe == "reserve" and not manifest.settings.get("text"):
        yield "  other rows' random_text, which was drawn from the transcripts: `shardkit views` draws it again"
    for name in manifest.assets:
        yield f"  assets/{name}: {_ASSETS.get(name, 'the recipe made it from the inputs')}"
    yield "  inputs/, reports/ and the list of removed sources: their file names, which keep an append from adding them"
    yield "  datasets that `select`, `merge` or `views` linked or copied from this one, or the reverse: purge those too"
    yield "  exports, backups, a bucket's older object versions, and the caches of machines that have read it"
