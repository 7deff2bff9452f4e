"""Seeds and the windows that they place, against plain slices of the rows that were written."""

import json
import pickle
from itertools import islice

import numpy as np
import pytest
from scipy import stats

import shardkit
from shardkit import Field, Loader, Seed, ShardkitError, UsageError, Window, Writer
from shardkit._bench import measure_floor
from shardkit._format.versions import format_version

LENGTHS = [40, 3, 12, 13, 25, 1, 31, 18]
FIELDS = [
    Field("frames", "uint8", (None, 5000)),
    Field("sound", "int16", (None, 3)),
    Field("number", "int32"),
    Window("clip", "frames", "seed", 4, stride=3),
    Window("heard", "sound", "seed", 12),
    Seed(),
]


def frames_of(number):
    return np.random.default_rng(number).integers(1, 256, (LENGTHS[number], 5000), np.uint8)


def write(path, **options):
    with Writer(path, 300_000, fields=FIELDS, **options) as writer:
        for number, length in enumerate(LENGTHS):
            sound = np.arange(1, length + 1)[:, None].repeat(3, 1)
            writer.add({"frames": frames_of(number), "sound": sound, "number": number}, origin={})
    return shardkit.open(path)


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    return write(tmp_path_factory.mktemp("seeds") / "ds")


def joined(batches, key):
    return np.concatenate([batch[key] for batch in batches])


@pytest.mark.parametrize("compressor", ["none", "zstd"])
def test_a_window_holds_the_items_at_its_stride_and_others_start_with_it(tmp_path, compressor):
    ds = write(tmp_path / "ds", compressor=compressor)
    for batch in Loader(ds, 8, epochs=6):
        assert np.array_equal(batch["clip/start"], batch["heard/start"])
        for number, start, clip, heard in zip(*map(batch.get, ("number", "clip/start", "clip", "heard")), strict=True):
            assert 0 <= start <= max(LENGTHS[number] - 12, 0)
            wanted = frames_of(number)[start::3][:4]
            assert np.array_equal(clip[: len(wanted)], wanted)
            assert not clip[len(wanted) :].any()
            assert heard[:, 0].tolist() == [i + 1 if i < LENGTHS[number] else 0 for i in range(start, start + 12)]
    assert shardkit.verify(tmp_path / "ds").ok


def test_every_start_is_as_likely(ds):
    batches = list(Loader(ds.select([0]), 500, epochs=3000))
    counts = np.bincount(joined(batches, "clip/start"))
    assert len(counts) == 29
    assert stats.chisquare(counts).pvalue > 0.001


def test_a_seed_follows_from_the_loaders_seed_the_epoch_and_the_row(ds):
    def seeds(**options):
        batches = list(Loader(ds, epochs=5, **options))
        rows, found = (joined(batches, key)[joined(batches, "valid")] for key in ("row", "seed"))
        return [found[rows == row].tolist() for row in range(len(ds))]

    first = seeds(batch_size=4)
    assert len(set(np.ravel(first))) == 40
    assert np.min(first) >= 0
    assert first == seeds(batch_size=3, shuffle=False) == seeds(batch_size=4, shuffle="windowed", lanes=1)
    assert not set(np.ravel(first)) & set(np.ravel(seeds(batch_size=4, seed=1)))


def test_seeds_are_pinned(ds):
    """A resumed run must draw what the first would have."""
    assert Loader(ds, 4, shuffle=False).rows_at(2)["seed"].tolist() == [1432944783, 1963845783, 966783489, 2076339815]
    assert Loader(ds, 2, shuffle=False, augment=False).rows_at(0)["seed"].tolist() == [-1073740920, -1073741244]


@pytest.mark.parametrize("mixed", [False, True])
def test_a_resume_on_another_number_of_ranks_draws_the_same(ds, mixed):
    data = shardkit.mix([ds, ds.select([0, 4])], [1, 1]) if mixed else ds
    whole = list(islice(Loader(data, 6, seed=3), 7))
    stopped = Loader(data, 6, seed=3, rank=1, world_size=2)
    list(islice(stopped, 3))
    ranks = [Loader(data, 6, seed=3, rank=rank, world_size=3) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(json.loads(json.dumps(stopped.state_dict())))
    for wanted, *parts in zip(whole[3:], *ranks, strict=False):
        for key in ("seed", "clip", "clip/start"):
            assert np.array_equal(joined(parts, key), wanted[key])
    assert len(set(joined(whole, "seed"))) == 42


@pytest.mark.parametrize(("position", "start"), [(None, 14), (0, 0), (0.25, 7), (1, 28)])
def test_evaluation_takes_one_place_in_every_epoch(ds, position, start):
    loader = Loader(ds, 8, epochs=2, shuffle=False, seed=9, augment=False, window_position=position)
    first, second = pickle.loads(pickle.dumps(loader))
    assert first["clip/start"][0] == start
    assert (first["seed"] < 0).all()
    assert len(set(first["seed"])) == 8
    assert np.array_equal(first["seed"], second["seed"])


def test_an_example_can_be_had_again_from_its_row_and_seed(ds):
    loader = Loader(ds, 8)
    batch, picks = next(iter(loader)), loader.rows_at(0)
    evaluated = next(iter(Loader(ds, 8, shuffle=False, augment=False)))
    for slot in range(8):
        again = ds.get(picks["row"][slot], seed=picks["seed"][slot])
        assert all(np.array_equal(value, batch[key][slot]) for key, value in again.items())
        assert all(np.array_equal(value, evaluated[key][slot]) for key, value in ds[slot].items())


def test_a_window_alone_can_be_opened(ds):
    alone = next(iter(Loader(shardkit.open(ds._storage.where, fields=["heard"]), 8)))
    assert set(alone) == {"heard", "heard/start", "sound/length", "seed", "row", "view", "valid"}
    assert np.array_equal(alone["heard"], next(iter(Loader(ds, 8)))["heard"])


def test_only_the_frames_of_the_window_are_read_and_each_is_checked(tmp_path):
    ds = write(tmp_path / "ds")
    file = next(iter(sorted((tmp_path / "ds/shards").iterdir()))) / "frames/c/0/0"
    data = bytearray(file.read_bytes())
    data[4 * 5000 + 17] ^= 1
    file.write_bytes(data)
    refused = set()
    for start in range(8):
        try:
            ds.get(0, seed=start * 2**31 // 29 + 1)
        except ShardkitError:
            refused.add(start)
    assert refused == {1, 4}
    assert [(problem.field, list(problem.rows)) for problem in shardkit.verify(tmp_path / "ds").problems] == [
        ("frames", [0])
    ]


def test_a_stored_start_takes_a_stride_too(tmp_path):
    fields = [Field("x", "int32", (None,)), Field("at", "uint8", (2,), per="view"), Window("some", "x", "at", 3, 4)]
    with Writer(tmp_path / "ds", fields=fields) as writer:
        writer.add({"x": np.arange(1, 12)}, [{"at": [0, 5]}])
    ds = shardkit.open(tmp_path / "ds")
    assert ds[0]["some"].tolist() == [[1, 5, 9], [6, 10, 0]]
    assert format_version(ds._manifest) == 2
    with pytest.raises(UsageError, match="stored as views"):
        Loader(ds, 1, augment=False)
    with pytest.raises(UsageError, match="no fresh draws"):
        ds.get(0, seed=1)


def test_it_has_format_2_takes_appends_and_has_a_floor(tmp_path):
    write(tmp_path / "ds")
    ds = write(tmp_path / "ds", append=True)
    assert (format_version(ds._manifest), len(ds)) == (2, 16)
    assert measure_floor(ds, 2, batch_size=4) > 0


def test_what_cannot_work_is_refused(ds, tmp_path):
    for options in ({"window_position": 0.5}, {"window_position": 2, "augment": False}):
        with pytest.raises(UsageError, match="from 0 to 1, with augment=False"):
            Loader(ds, 2, **options)
    with pytest.raises(ShardkitError, match="window_position"):
        Loader(ds, 2, augment=False).load_state_dict(Loader(ds, 2).state_dict())
    for seed in (2**31, 0.5):
        with pytest.raises(UsageError, match="whole number"):
            ds.get(0, seed=seed)
    wrong = {
        "one Seed": [*FIELDS, Seed("other")],
        "declared twice": [*FIELDS, Field("clip/start", "int32")],
        "cannot name": [FIELDS[2], Seed("row")],
        "stride": [*FIELDS, Window("back", "sound", "seed", 2, -1)],
        "view field": FIELDS[:-1],
    }
    for message, fields in wrong.items():
        with pytest.raises(ShardkitError, match=message):
            Writer(tmp_path / "ds", fields=fields)
