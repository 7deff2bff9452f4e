"""What `merge` refuses: values that mean different things, and an input that would be in two splits."""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

from shardkit._errors import ShardkitError
from shardkit._format.additions import Addition
from shardkit._format.differences import differences, traits
from shardkit._format.manifest import Manifest
from shardkit._format.provenance import built_in_recipe
from shardkit._storage import Storage
from shardkit._table.table import RowTable, served_lines
from shardkit._terminal import first_few
from shardkit.builders._private_settings import without_folders
from shardkit.builders._registry import NAMES, built_in
from shardkit.builders._settings import Settings, free_to_differ
from shardkit.builders._sources.cells import class_name
from shardkit.builders._sources.columns import GROUP, SPEAKER, find_column
from shardkit.builders._sources.splits import TRAIN, VALIDATION
from shardkit.builders._store.ledger import HELD_OUT, MARKS, name_hash, read_ledger
from shardkit.builders._store.removed import beginnings, without_number

Opened = tuple[Storage, Manifest]
Key = tuple[Any, ...]  # what identifies an input, a record or a group in any dataset
_SPLIT_OF_MARK = {mark: split for split, mark in MARKS.items()} | {HELD_OUT: VALIDATION}


def check_mergeable(datasets: Sequence[Opened], ignored: Collection[str] = ()) -> list[str]:
    """Raise unless the datasets can be one. Returns notes on what differs and is recorded only for the first.

    `ignored` names settings, assets and columns of groups that the user lets differ.
    """
    first, notes = datasets[0], list[str]()
    free = {*ignored, *free_to_differ(_settings_type(first[1]))}
    faults, names, can_ignore = list[str](), dict[str, None](), True
    for other in datasets[1:]:
        places = first[0].where, other[0].where
        layout = dict(differences(_layout(first[1]), _layout(other[1]), *places))
        faults += layout.values()
        can_ignore &= not layout
        if "recipe" in layout or "kind of recipe" in layout:
            continue
        for trait, text in differences(_choices(first[1], other[1]), _choices(other[1], first[1]), *places):
            if (name := trait.rpartition(" ")[2]) in free:
                notes.append(text)
            elif trait not in layout:
                faults.append(text)
                names[name] = None
        notes += (text for _, text in differences(_recorded(first[1]), _recorded(other[1]), *places))
    if faults:
        advice = "Build them with the same recipe, settings and --tokenizer, and add the same columns"
        if can_ignore:
            advice = f"Build them with the same settings. If their values mean the same even so, add {_flags(names)}"
        raise _refusal(datasets, faults, advice)
    _check_splits(datasets, ignored)
    return notes


def _refusal(datasets: Sequence[Opened], faults: list[str], advice: str) -> ShardkitError:
    places = " and ".join(storage.where for storage, _ in datasets)
    return ShardkitError("\n".join([f"{places} cannot be merged:", *faults, advice]))


def _flags(names: Collection[str]) -> str:
    return " ".join(f"--ignore-setting {name}" for name in names)


def _request(manifest: Manifest) -> Mapping[str, Any]:
    request: Mapping[str, Any] = manifest.summary.get("request", {})
    return request


def _settings_type(manifest: Manifest) -> type[Settings]:
    """A dataset never chooses code to run, so nothing is known of a custom recipe's settings."""
    name = built_in_recipe(manifest)
    return built_in(name).settings_type if name and name in NAMES else Settings


def _layout(manifest: Manifest) -> dict[str, Any]:
    """What must agree, since one manifest has to describe all the shards."""
    schema, stored = manifest.schema, [addition for addition in manifest.added if addition.fields]
    return {
        **traits(manifest),
        "kind of recipe": "built in" if built_in_recipe(manifest) else "custom or none",
        **{f"field {name}": field for name, field in schema.fields.items()},
        "order of the fields": list(schema.fields),
        "list of fields that are stored once (share_images)": [field.name for field in schema.shared],
        "number of views": schema.views,
        "compressor": "none" if schema.compressor == "auto" else schema.compressor,
        **{f"added {', '.join(each.names)}": _described(each) for each in stored},
    }


def _described(addition: Addition) -> str:
    """Scores from two files may stand in one column. The embeddings of two models may not."""
    fields = addition.schema.fields.values() if addition.schema else ()
    arrays = ", ".join(f"{field.name} {field.dtype}{list(field.shape)}" for field in fields)
    return arrays + (f" from {addition.source} ({addition.key})" if addition.source.startswith("--model") else "")


def _choices(manifest: Manifest, other: Manifest) -> dict[str, Any]:
    """The settings and assets. A setting that names files counts by their content, if both datasets know that."""
    defaults = {field.name: field.default for field in dataclasses.fields(_settings_type(manifest))}
    ours, theirs = _file_digests(manifest), _file_digests(other)
    choices = {f"digest of {name}": digest for name, digest in manifest.assets.items()}
    for name, value in (defaults | manifest.settings).items():
        if name in ours and name in theirs:
            choices[f"digest of the files of the setting {name}"] = " ".join(sorted(ours[name]))
        else:
            choices[f"setting {name}"] = without_folders(name, list(value) if isinstance(value, tuple) else value)
    revisions, pinned = (_request(each).get("revisions", {}) for each in (manifest, other))
    return choices | {f"revision of the model {name}": commit for name, commit in revisions.items() if name in pinned}


def _file_digests(manifest: Manifest) -> dict[str, list[str]]:
    digests = defaultdict(list)
    for key, digest in _request(manifest).get("contents", {}).items():
        digests[key.partition("=")[0]].append(digest)
    return digests


def _recorded(manifest: Manifest) -> dict[str, Any]:
    """What may always differ."""
    request = _request(manifest)
    return {"seed": manifest.seed, "holdout": request.get("holdout"), "recipe's code": request.get("code")}


@dataclasses.dataclass
class _File:
    """digests: of its parts, if it is a corpus. members: the content hash, split and name hash of each input."""

    digests: dict[str, None] = dataclasses.field(default_factory=dict)
    members: list[tuple[str, str, str]] = dataclasses.field(default_factory=list)

    @property
    def digest(self) -> str:
        return " ".join(self.digests)


def _check_splits(datasets: Sequence[Opened], ignored: Collection[str]) -> None:
    """A merge may put nothing in more splits than one of the datasets has it in already."""
    splits = {split for _, manifest in datasets for split, rows in manifest.rows_by_split().items() if rows}
    if len(datasets) < 2 or len(splits) < 2:
        return
    files = [_files(*dataset) for dataset in datasets]
    counts = Counter(digest for own in files for digest in _digests(own))
    shared = {digest for digest, count in counts.items() if count > 1}
    groups = {name: names for _, m in datasets for name, names in _group_columns(m).items() if name not in ignored}
    if not (shared or groups):
        return
    found, labels = defaultdict[Key, dict[int, set[str]]](dict), dict[Key, str]()
    for place, (dataset, own) in enumerate(zip(datasets, files, strict=True)):
        for key, label, split in _served(dataset, own, shared, groups):
            found[key].setdefault(place, set()).add(split)
            labels.setdefault(key, label)
    clashes = {key: pair for key, by_dataset in found.items() if (pair := _parting(by_dataset))}
    faults = []
    for a, b in sorted(set(clashes.values())):
        names = sorted({labels[key] for key, pair in clashes.items() if pair == (a, b)})
        faults += first_few(names, f"in one split in {datasets[a][0].where}, and in another in {datasets[b][0].where}")
    if faults:
        advice = "A model would be tested on what it was trained on. Build one dataset from all their inputs instead"
        if (kinds := {key[0] for key in clashes}) <= groups.keys():
            advice += f". If these are other groups of the same names, add {_flags(sorted(kinds))}"
        raise _refusal(datasets, faults, advice)


def _parting(splits: Mapping[int, set[str]]) -> tuple[int, int] | None:
    """Two datasets that each have a split which the other lacks, unless one dataset has all the splits."""
    if set.union(*splits.values()) in splits.values():
        return None
    return next((a, b) for a, b in combinations(splits, 2) if splits[a] - splits[b] and splits[b] - splits[a])


def _files(storage: Storage, manifest: Manifest) -> dict[str, _File]:
    files = defaultdict[str, _File](_File)
    for name, entry in sorted(read_ledger(storage, manifest).items()):
        if entry.content:
            file = files[name := without_number(name)]
            # Format 1 hashed only the ends of a large file. Its digest of a small one is that file's content hash.
            is_sampled = len(entry.content) == 16 and entry.size > 1 << 20
            file.digests[f"{name} {entry.content}" if is_sampled else entry.content] = None
            for mark, content, member in entry.each_member():
                file.members.append((content, _SPLIT_OF_MARK[mark], member or name_hash(name)))
    return dict(files)


def _digests(files: Mapping[str, _File]) -> set[str]:
    return {digest for file in files.values() for digest in (file.digest, *(member[0] for member in file.members))}


def _group_columns(manifest: Manifest) -> dict[str, tuple[str, ...]]:
    """What its --holdout kept together, each with the names that its column may have."""
    request, splitting = _request(manifest), manifest.summary.get("splitting")
    chosen = request.get("holdout_by")
    if not (splitting and request.get("holdout")) or chosen == "path":
        return {}
    if chosen:
        return {"speaker": SPEAKER} if chosen in SPEAKER else {chosen: (chosen,)}
    return {GROUP: (GROUP,)} | ({"speaker": SPEAKER} if splitting["by_speaker"] else {})


def _served(
    dataset: Opened, files: Mapping[str, _File], shared: set[str], groups: Mapping[str, tuple[str, ...]]
) -> Iterator[tuple[Key, str, str]]:
    """The key, the name and a split of each group that a dataset serves, and of each input that another may have."""
    storage, manifest = dataset
    entries, holdout = storage.entries(manifest), _request(manifest).get("holdout")
    served, records = set[tuple[str, str]](), defaultdict[Key, set[str]](set)
    with RowTable(storage, manifest, entries) as table:
        columns = {name: column for name, names in groups.items() if (column := find_column(tuple(table.types), names))}
        wanted = sorted({"input", "source", "position", *columns.values()} & table.types.keys())
        for lines in (each for each in served_lines(entries) if len(each.stored)):
            split = entries[lines.shard].listing["split"]
            found, owners = table.read_by_source(lines, wanted)
            cells = defaultdict(([None] * len(owners)).copy, {name: found[name].to_pylist() for name in wanted})
            for name, column in columns.items():
                values = {class_name(cell) for cell in cells[column] if cell is not None}
                yield from (((name, value), f"{name} {value}", split) for value in values)
            for item, source, position in zip(cells["input"], cells["source"], cells["position"], strict=True):
                names = list(beginnings(str(item or source or "")))
                file = next((name for name in names if name in files), "")
                served.update((name_hash(name), split) for name in (names if file else [""]))
                if file and files[file].digest in shared:
                    records[file, without_number(str(source or item)).removeprefix(file), position].add(split)
    for (file, within, position), splits in records.items():
        # If nothing tells a file's rows apart, only the same --holdout is sure to divide them in the same way.
        share = f" {holdout}" if holdout and splits >= {TRAIN, VALIDATION} else ""
        yield from (((files[file].digest, within, position), file, split + share) for split in splits)
    unnamed = name_hash("")  # rows that name no input may be any input's
    for name, own in files.items():
        for digest, split, member in own.members:
            if digest in shared and ((member, split) in served or (unnamed, split) in served):
                yield (digest, "", None), name, split
