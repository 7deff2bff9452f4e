"""The order of `Loader(pack=)`. The packs' patterns follow from the counts of lengths, and never change. In each epoch,
one permutation orders the packs, and one for each length deals its rows to the patterns' places."""

from collections import Counter
from collections.abc import Mapping, Sequence
from fractions import Fraction
from functools import partial
from itertools import chain

import numpy as np

from shardkit._errors import ShardkitError, UsageError
from shardkit._format.fields import Array
from shardkit._format.hashing import splitmix64, stable_hash
from shardkit._format.length_bins import bin_of
from shardkit._format.sequences import Sequences
from shardkit._terminal import counted
from shardkit.readers._dataset import Dataset
from shardkit.readers._lengths import Classes, checked_sequences, counted_classes, lengths_of, measured_classes
from shardkit.readers._mixing import Mix
from shardkit.readers._order import Epochs, Order, OrderOptions, Picks, Shape, permute
from shardkit.readers._pack_reading import PackPrefetcher
from shardkit.readers._patterns import Pattern, patterns_of
from shardkit.readers._resumed import Resumed
from shardkit.readers._weights import whole_numbers

_WELL_FILLED, _WORTH_MEASURING = Fraction(96, 100), Fraction(95, 100)


class Packs:
    """A stream of packs, of the rows of one dataset or several. Its picks hold its `number` and the pack's position.

    The rows are ranked by length, and so are the places. Places of one length are of one kind.
    """

    def __init__(self, datasets: Mapping[int, Dataset], options: OrderOptions, capacity: int, number: int) -> None:
        self._options, self._number = options, number
        self._key = np.uint64(stable_hash("packs", options.seed, number))
        self._draws = {n: Epochs(dataset, options, (n, 0), 0) for n, dataset in datasets.items()}
        self.sequences = checked_sequences(next(iter(datasets.values())))
        classes, patterns = _plan(list(datasets.values()), self.sequences, capacity)
        self._to_row = {n: own.to_row for n, own in zip(datasets, classes, strict=True)}

        # A run is a class of one dataset. They are ranked as their rows are.
        longest = {name: np.concatenate([own.longest[name] for own in classes]) for name in classes[0].longest}
        ranked = np.argsort(longest[self.sequences.name], kind="stable")
        counts = np.concatenate([own.counts for own in classes])[ranked]
        self._run_ends = np.cumsum(counts)
        self._run_shifts = np.concatenate([np.cumsum(own.counts) for own in classes])[ranked] - self._run_ends
        self._run_datasets = np.repeat(list(datasets), [len(own.counts) for own in classes])[ranked]

        # The places of all patterns, end to end. Each has a length, and as many ranks as its pattern has packs.
        packs, self._depths = np.array(list(patterns.values())), np.array(list(map(len, patterns)))
        self._first_packs, self._first_places = np.cumsum(packs) - packs, np.cumsum(self._depths) - self._depths
        self._kinds = np.unique(np.fromiter(chain(*patterns), np.int64), return_inverse=True)[1]
        by_kind, sizes = np.argsort(self._kinds, kind="stable"), np.repeat(packs, self._depths)
        self._ranks = (np.cumsum(sizes[by_kind]) - sizes[by_kind])[np.argsort(by_kind)]
        self._sizes = np.bincount(self._kinds, sizes).astype(np.int64)
        self._starts = np.cumsum(self._sizes) - self._sizes

        self.size, self.depth, self.rows = int(packs.sum()), int(self._depths.max()), int(counts.sum())
        first_runs = np.searchsorted(self._run_ends, self._starts, "right")
        last_runs = np.searchsorted(self._run_ends, self._starts + self._sizes)
        # A field with an item for each of the sequence's, such as labels, gets the same width.
        self.widths = {name: capacity for name in longest if (longest[name] == longest[self.sequences.name]).all()}
        for name in longest.keys() - self.widths.keys():
            by_run = longest[name][ranked]
            widest = np.maximum(np.maximum.reduceat(by_run, first_runs), by_run[last_runs])
            self.widths[name] = max(1, int(np.add.reduceat(widest[self._kinds], self._first_places).max()))

    def at(self, positions: Array) -> Picks:
        zeros = np.zeros(len(positions), np.int32)
        return Picks(zeros + self._number, positions, zeros, zeros.astype(bool), zeros)

    def rows_of(self, positions: Array) -> tuple[Array, Array, Picks]:
        """For each row of the packs at these positions: which of them it is in, its place there, and its pick."""
        epochs, packs = np.divmod(positions, self.size)
        keys = splitmix64(splitmix64(epochs.astype(np.uint64)) ^ self._key)
        if self._options.shuffle:
            packs = permute(packs, self.size, keys)
        patterns = np.searchsorted(self._first_packs, packs, "right") - 1
        depths = self._depths[patterns]
        owners = np.repeat(np.arange(len(packs)), depths)
        within = np.arange(len(owners)) - (np.cumsum(depths) - depths)[owners]
        places = self._first_places[patterns][owners] + within
        ranks = self._ranks[places] + (packs - self._first_packs[patterns])[owners]
        if self._options.shuffle:
            kinds = self._kinds[places]
            own_keys = splitmix64(keys[owners] ^ kinds.astype(np.uint64))
            ranks = self._starts[kinds] + permute(ranks - self._starts[kinds], self._sizes[kinds], own_keys)
        runs, picks = np.searchsorted(self._run_ends, ranks, "right"), Picks.empty(len(ranks))
        numbers, ranks, epochs = self._run_datasets[runs], ranks + self._run_shifts[runs], epochs[owners]
        for number, draws in self._draws.items():
            if (own := numbers == number).any():
                picks.put(own, draws.picks(self._to_row[number](ranks[own]), epochs[own]))
        return owners, within, picks


class PackOrder(Order):
    """Each slot of a batch has a pack. Without weights, the datasets of a mix share packs."""

    prefetcher = PackPrefetcher

    def __init__(self, datasets: Sequence[Dataset], options: OrderOptions, mix: Mix | None) -> None:
        size, capacity = options.batch_size, options.pack
        has_buckets = options.buckets or options.aspect_buckets is not None
        if not size or not capacity or has_buckets or options.fraction < 1 or isinstance(options.shuffle, str):
            raise UsageError(
                "pack needs batch_size, and combines with no buckets, fraction or order such as 'windowed'"
            )
        if mix and mix._phases:
            self.packs = [Packs({n: dataset}, options, capacity, n) for n, dataset in enumerate(datasets)]
            phases = [
                (at, whole_numbers([Fraction(w * own.size, own.rows) for w, own in zip(ws, self.packs, strict=True)]))
                for at, ws in mix._phases
            ]
            stream = mix._combine(options, self.packs, lambda step: step * size, phases)
        else:
            self.packs = [stream := Packs(dict(enumerate(datasets)), options, capacity, 0)]
        self.sequences, self.depth = self.packs[0].sequences, max(each.depth for each in self.packs)
        widths = {name: max(each.widths[name] for each in self.packs) for name in sorted(self.packs[0].widths)}
        super().__init__([stream], [Shape(size, widths)], options)


def _plan(datasets: Sequence[Dataset], sequences: Sequences, capacity: int) -> tuple[list[Classes], dict[Pattern, int]]:
    """The manifests' counts cost no reading, so the rows are measured only where that gains something."""
    name = sequences.name
    if name == sequences.lengths:
        classes = [counted_classes(dataset) for dataset in datasets]
        longest, shortest = _histogram(classes, name), _histogram(classes, None)
        if max(longest) <= capacity and not any(map(partial(_may_be_updated, name), datasets, classes)):
            patterns, tokens = patterns_of(_in_bins(longest), capacity), (_tokens(longest) + _tokens(shortest)) // 2
            if (
                _fill(tokens, patterns, capacity) >= _WELL_FILLED
                or _fill(tokens, patterns_of(shortest, capacity), capacity) < _WORTH_MEASURING
            ):
                for dataset in datasets:
                    _check_corrections(dataset, is_measured=False)
                return classes, patterns
    classes = []
    for dataset in datasets:
        _check_corrections(dataset, is_measured=True)
        classes.append(measured_classes(dataset, sequences))
        if classes[-1].longest[name].max() > capacity:
            raise _too_long(dataset, capacity)
    longest = _histogram(classes, name)
    patterns = patterns_of(_in_bins(longest), capacity)  # the fewer the lengths, the more neighbours a row can get
    if _fill(_tokens(longest), patterns, capacity) < _WELL_FILLED:
        patterns = min(patterns, patterns_of(longest, capacity), key=lambda each: sum(each.values()))
    return classes, patterns


def _may_be_updated(name: str, dataset: Dataset, classes: Classes) -> bool:
    """An update leaves a row in its bin, whatever its new length. Unlike a purge, it keeps all of a shard's rows."""
    is_rewritten = any(not places for _, places in dataset._manifest.born.values())
    return is_rewritten or bool((bin_of(classes.longest[name]) != bin_of(classes.shortest)).any())


def _histogram(classes: Sequence[Classes], longest_of: str | None) -> Counter[int]:
    """By each class's longest row, or else its shortest. An empty row needs a place too."""
    histogram = Counter[int]()
    for own in classes:
        lengths = own.longest[longest_of] if longest_of else own.shortest
        for length, rows in zip(lengths.tolist(), own.counts.tolist(), strict=True):
            histogram[max(length, 1)] += rows
    return histogram


def _in_bins(histogram: Counter[int]) -> Counter[int]:
    """Each length is rounded up to the longest in its bin."""
    bins = dict(zip(sorted(histogram), bin_of(sorted(histogram)).tolist(), strict=True))
    longest, rounded = {number: length for length, number in bins.items()}, Counter[int]()
    for length, rows in histogram.items():
        rounded[longest[bins[length]]] += rows
    return rounded


def _tokens(histogram: Counter[int]) -> int:
    return sum(length * rows for length, rows in histogram.items())


def _fill(tokens: int, patterns: Mapping[Pattern, int], capacity: int) -> Fraction:
    """Of all packs but one, since the last is not full however well they are packed."""
    return Fraction(tokens, max(1, sum(patterns.values()) - 1) * capacity)


def _too_long(dataset: Dataset, capacity: int) -> UsageError:
    lengths = lengths_of(dataset)
    return UsageError(
        f"pack is {capacity}, but {dataset._files.where} has {counted(int((lengths > capacity).sum()), 'longer row')}, "
        f"and no row is cut. Raise pack to {lengths.max()}, or load ds.select(ds.lengths() <= {capacity})"
    )


def _check_corrections(dataset: Dataset, is_measured: bool) -> None:
    """A resumed run has the places of the state's version, and the rows of the newest."""
    if isinstance(dataset, Resumed) and dataset._is_rewritten:
        old, new = dataset._manifest.widths, dataset._source._manifest.widths
        if is_measured or any(new[name].get(key, 0) > width for name in old for key, width in old[name].items()):
            raise ShardkitError(
                f"rows of {dataset._files.where} have been rewritten since this state, so they may not fit its packs. "
                "Pass the state's step as start_step, and load no state"
            )
