"""Which rows `merge` leaves out, so that what one of the datasets has removed does not return through another."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import compress

from shardkit._errors import ShardkitError
from shardkit._format.fields import Array
from shardkit._format.manifest import Manifest
from shardkit._format.selection import REMOVED
from shardkit._storage import Storage
from shardkit._table.table import RowTable
from shardkit._terminal import first_few
from shardkit.builders._store.ledger import name_hash, read_ledger
from shardkit.builders._store.removed import RowIds, beginnings, input_names, read_removed, without_number


@dataclass
class _Rows:
    """The rows of one input. stored: how many there are. unmatched: the shard and place of those in question."""

    stored: int = 0
    unmatched: list[tuple[int, int]] = field(default_factory=list)


class Merged:
    """One of the datasets. `entries` come to mark as removed the rows that the merge leaves out."""

    def __init__(self, storage: Storage, manifest: Manifest) -> None:
        self.storage, self.manifest, self.entries = storage, manifest, storage.entries(manifest)
        self.removed, self.ledger = read_removed(storage, manifest), read_ledger(storage, manifest)

    @cached_property
    def _stored(self) -> RowIds:
        return RowIds.of(self.storage, ((entry, slice(None)) for entry in self.entries))

    def leave_out_files_of(self, other: "Merged", unmatched: str | None) -> set[str]:
        """For the files that lost a row in `other`, whose ids are left out already.

        A row that `other` stores too is not the lost one. Any other row of such a file may be, since another build
        gives other ids. unmatched: whether to "drop" or "keep" those, unless the row is a whole media file.
        Returns the name hashes of those files, unless they have lost a row here too.
        """
        theirs, ours = other.removed, self.removed
        is_inherited = theirs.rows and theirs.rows | ours.rows == ours.rows
        new = self._inputs_with(theirs.contents - ours.contents)
        inputs = new | self._inputs_with(set() if is_inherited else theirs.contents & ours.contents)
        found, unclear = defaultdict[str, _Rows](_Rows), dict[str, None]()
        names, dropped = dict[str, str](), defaultdict[int, list[int]](list)
        for place, lines, stored in self._lines() if inputs else ():
            entry = self.entries[place]
            is_open = (entry.counts > 0) & ~other._stored.has(self.storage, entry)
            for line, row in zip(lines, stored.tolist(), strict=True):
                for name in beginnings(line):
                    if (key := name_hash(name)) in inputs:
                        names[key] = name
                        found[key].stored += 1
                        found[key].unmatched += [(place, row)] if is_open[row] else []
        for key, rows in found.items():
            is_whole = inputs[key] and rows.stored == 1
            # A copy that stayed here when its twin was removed is the original of a duplicate.
            if (is_whole and key in new) or (not is_whole and unmatched == "drop"):
                for place, row in rows.unmatched:
                    dropped[place].append(row)
            elif rows.unmatched and not (is_whole or unmatched):
                unclear[names[key]] = None
        if unclear:
            (files,) = first_few(sorted(unclear), f"{other.storage.where} has lost rows of these files")
            raise ShardkitError(
                f"{files}. {self.storage.where} has rows of them that {other.storage.where} does not store, which may "
                "be the same ones under other ids. Add --unmatched drop to leave all of those out. Or add --unmatched "
                "keep, if the datasets come from one build, or you have removed the same rows from both"
            )
        for place, own in dropped.items():
            counts = self.entries[place].counts
            counts[own] = REMOVED
            self.entries[place] = self.entries[place].with_counts(counts)
        return set(new)

    def _inputs_with(self, contents: set[str]) -> dict[str, bool]:
        """The name hashes of the inputs that have one of these contents, and whether each is a media file."""
        inputs = dict[str, bool]()
        for name, source in self.ledger.items() if contents else ():
            if source.has_any(contents):
                members = [member for _, content, member in source.each_member() if member and content in contents]
                inputs |= dict.fromkeys(members or [name_hash(without_number(name))], bool(source.members))
        return inputs

    def served_inputs(self, names: set[str]) -> set[str]:
        """Those of these names in the ledger that it serves a row of. A row that names no input may be any one's."""
        files, served = set(map(without_number, self.ledger)), set[str]()
        for place, lines, stored in self._lines():
            for line in set(compress(lines, self.entries[place].counts[stored] > 0)):
                if not (own := files.intersection(beginnings(line))):
                    return names
                served |= own
        return {name for name in names if without_number(name) in served}

    def _lines(self) -> Iterator[tuple[int, list[str], Array]]:
        """Each shard's place, and its `input_names`."""
        with RowTable(self.storage, self.manifest, self.entries) as table:
            yield from ((place, *input_names(table, place)) for place in range(len(self.entries)))
