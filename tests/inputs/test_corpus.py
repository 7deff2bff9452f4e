import bz2
import csv
import gzip
import io
import json
import lzma
import random
import re
import tracemalloc

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from shardkit import ShardkitError, UsageError
from shardkit.builders import InputError, Job
from shardkit.builders._sources import corpus, json_records, json_text, text_lines
from tests.support.inputs import mutate, parts, run_capped, write

PACKERS = {"gz": gzip.compress, "zst": zstandard.compress, "bz2": bz2.compress, "xz": lzma.compress}


def read(path, count=1, reader=corpus.read_lines, encoding=None):
    """(what all the parts give, what they drop). Positions must rise."""
    job = Job("")
    found = [pair for item in parts(path, count) for pair in reader(item, encoding=encoding, job=job)]
    assert [position for position, _ in found] == sorted({position for position, _ in found})
    return [value for _, value in found], dict(job.dropped)


def saved(folder, name, data):
    return write(folder, {name: data}) / name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "utf-32", "gb18030"])
def test_each_line_and_paragraph_belongs_to_one_part(tmp_path, monkeypatch, encoding):
    monkeypatch.setattr(text_lines, "_BLOCK_BYTES", 7)
    rng = random.Random(encoding)
    # In UTF-16 and UTF-32 these characters hold the bytes of line ends.
    pieces = ["word ", "上", "不", "\u0a0d", "😀", "\u2028", "\x0c", "\n", "\n", "\r\n", "\r", "\n\n", "\n \n"]
    for trial in range(12):
        text = "Some plain words " * 3 + "".join(rng.choices(pieces + ["\r"] * 12 * (trial % 2), k=rng.randrange(40)))
        path = saved(tmp_path, "a.txt", text.encode(encoding))
        expected = [line.removesuffix("\n") for line in io.StringIO(text, None)]
        if len(re.findall("\r(?!\r?\n)", text)) < text.count("\n"):  # a file of LF lines
            expected = [line.strip("\r\n").replace("\r", " ") for line in io.StringIO(text, "\n")]
        runs = re.split("\0+", "\n".join(line if line.strip() else "\0" for line in expected).replace("\0\n", "\0"))
        paragraphs = [run.strip("\n").split("\n") for run in runs if run.strip("\n")]
        for count in (1, 2, 5, path.stat().st_size + 1):
            assert read(path, count, encoding="gb18030") == (expected, {})
            assert read(path, count, corpus.read_paragraphs, "gb18030") == (paragraphs, {})


def test_positions_are_byte_offsets(tmp_path):
    (item,) = parts(saved(tmp_path, "a.txt", "\ufeffé\r\n\nb"))
    assert list(corpus.read_lines(item, Job(""))) == [(3, "é"), (7, ""), (8, "b")]
    assert list(corpus.read_paragraphs(item, Job(""))) == [(3, ["é"]), (8, ["b"])]
    assert read(saved(tmp_path, "empty.txt", "")) == read(saved(tmp_path, "mark.txt", "\ufeff")) == ([], {})


def test_endless_paragraphs_are_cut_alike_by_all_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(corpus, "MAX_PARAGRAPH_BYTES", 20)
    rng = random.Random(0)
    for _ in range(40):
        lines = [rng.choices(["", f"{n}", f"{n:x>50}"], [1, 15, 1])[0] for n in range(80)]
        path = saved(tmp_path, "a.txt", "\n".join(lines))
        whole, _ = read(path, 1, corpus.read_paragraphs)
        assert [line for paragraph in whole for line in paragraph] == [line for line in lines if line]
        assert max(len("\n".join(paragraph[:-1])) for paragraph in whole) <= 40
        assert all(read(path, count, corpus.read_paragraphs)[0] == whole for count in (3, 17))


@pytest.mark.parametrize("suffix", PACKERS)
def test_compressed(tmp_path, suffix):
    lines = [f"line {n}" for n in range(3000)]
    data = b"".join(PACKERS[suffix]("".join(f"{x}\n" for x in half).encode()) for half in (lines[:9], lines[9:]))
    assert read(saved(tmp_path, f"a.txt.{suffix}", data)) == (lines, {})
    assert read(saved(tmp_path, "misnamed.txt", data), 3) == (lines, {})
    assert read(tmp_path / "misnamed.txt", 3, corpus.read_paragraphs) == ([lines], {})
    with pytest.raises(InputError, match="cut short"):
        read(saved(tmp_path, f"a.txt.{suffix}", data[:-20]))


def test_zstd_with_a_skippable_frame_or_a_damaged_one(tmp_path):
    skippable, frame = b"\x50\x2a\x4d\x18\x04\0\0\0size", zstandard.compress(b"a\n")  # as pzstd writes them
    assert read(saved(tmp_path, "a.txt.zst", (skippable + frame) * 2)) == (["a", "a"], {})
    with pytest.raises(InputError, match="cannot be decompressed"):
        read(saved(tmp_path, "a.txt.zst", frame + b"x" + frame[1:]))


def test_bad_lines_are_counted_once(tmp_path, monkeypatch):
    monkeypatch.setattr(text_lines, "MAX_LINE_BYTES", 400)
    monkeypatch.setattr(text_lines, "_HEAD_BYTES", 16)
    path = saved(tmp_path, "a.txt", "好好好好 \udcff\n".encode(errors="surrogateescape") + b"x" * 999 + b"\r\nend")
    for count in (1, 2, 9):
        lines, dropped = read(path, count)
        assert (lines, list(dropped.values())) == (["end"], [1, 1])
    assert any("not valid utf-8" in reason for reason in dropped)


def test_a_legacy_encoding_that_shows_late(tmp_path):
    lines = ["plain"] * 70_000 + ["Это было давно, и никто уже не помнит, как всё началось."] * 20
    path = saved(tmp_path, "a.txt", "\n".join(lines).encode("cp1251"))
    assert read(path) == read(path, 3) == (lines, {})


def test_all_parts_read_a_file_in_one_encoding(tmp_path):
    """Alone, the last line would be read as Western text, or not at all."""
    lines = (
        ["Dziś rano pojechaliśmy na dworzec, ale pociąg się spóźnił."] * 9 + ["plain"] * 99_000 + ["The cafę is shut."]
    )
    path = saved(tmp_path, "a.txt", "\n".join(lines).encode("cp1250"))
    assert read(path) == read(path, 4) == (lines, {})


@pytest.mark.parametrize(("last", "codec"), [("女", "gb18030"), ("Ні", "cp1251")])
def test_a_last_line_that_is_utf8_by_chance(tmp_path, last, codec):
    lines = [
        {"gb18030": "今天早上我们去了车站，可是火车晚点了。", "cp1251": "Сьогодні ми поїхали на вокзал."}[codec],
        last,
    ]
    assert read(saved(tmp_path, "a.txt", "\n".join(lines).encode(codec))) == (lines, {})


def test_japanese_in_ascii_bytes_may_show_late(tmp_path):
    lines = ["plain"] * 70_000 + ["今朝は駅まで歩いて行きました。"]
    assert read(saved(tmp_path, "a.txt", "\n".join(lines).encode("iso2022_jp")), 2) == (lines, {})


def test_a_doubtful_encoding_is_refused_unless_it_is_a_stray_byte(tmp_path):
    with pytest.raises(InputError, match="--encoding"):
        read(saved(tmp_path, "a.txt", b"one\n\xe9\n"))
    lines, dropped = read(saved(tmp_path, "a.txt", b"1\n" * 500 + b"\xe9\n"))
    assert (lines, dropped) == (["1"] * 500, {"lines that are not valid utf-8 (see --encoding)": 1})


def test_one_stray_byte_does_not_change_how_later_text_is_read(tmp_path):
    data = b"The caf\xe9 was closed.\n" + b"plain\n" * 70_000 + "naïve".encode()
    lines, _ = read(saved(tmp_path, "a.txt", data), encoding="cp1252")
    assert (lines[0], lines[-1]) == ("The café was closed.", "naïve")


def test_binary_files_are_refused(tmp_path):
    with pytest.raises(InputError, match="not a text file"):
        read(saved(tmp_path, "a.txt", random.Random(0).randbytes(5000)))


def test_memory_does_not_grow_with_the_file(tmp_path):
    (item,) = parts(saved(tmp_path, "a.txt.gz", gzip.compress((b"word " * 199 + b"\n") * 30_000, 1)))
    tracemalloc.start()
    count = sum(len(lines) for _, lines in corpus.read_paragraphs(item, Job("")))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 30_000
    assert peak < 8_000_000


@pytest.mark.parametrize(("name", "delimiter"), [("a.csv", ","), ("a.csv", ";"), ("a.tsv", "\t")])
@pytest.mark.parametrize("quoting", [csv.QUOTE_MINIMAL, csv.QUOTE_ALL])
def test_tables_read_as_the_csv_module_wrote_them(tmp_path, name, delimiter, quoting):
    rng = random.Random(0)
    for _ in range(15):
        rows = [[f"{n}", "".join(rng.choices('ab ",;\t\n', k=rng.randrange(9))), "z"] for n in range(20)]
        # A cell with a tab, a line end and no quote may be just what two rows with stray quotes look like.
        rows = [row for row in rows if not (delimiter == "\t" and set(row[1]) & set('\t\n"') == set("\t\n"))]
        buffer = io.StringIO()
        csv.writer(buffer, delimiter=delimiter, quoting=quoting).writerows([["id", "Text", "more"], *rows])
        expected = [dict(zip(("id", "text", "more"), row, strict=True)) for row in rows]
        for count in (1, 7):
            assert read(saved(tmp_path, name, buffer.getvalue()), count, corpus.read_records) == (expected, {})


def test_stray_quotes_titles_and_short_rows(tmp_path):
    path = saved(tmp_path, "a.tsv", 'My reviews\n\nlabel\ttext\n1\t"open\n0\t"a" b\nshort\n1\t5" disk\n')
    assert corpus.has_records(parts(path)[0])
    rows, dropped = read(path, 2, corpus.read_records)
    assert [row["text"] for row in rows] == ['"open', '"a" b', '5" disk']
    assert list(dropped.values()) == [1]
    rows, _ = read(saved(tmp_path, "a.tsv", 'label\ttext\n1\t"open\n0\tclosed"\n'), 1, corpus.read_records)
    assert [row["text"] for row in rows] == ['"open', 'closed"']
    assert not corpus.has_records(parts(saved(tmp_path, "b.tsv", "1\tgood\n0\ttext\n"))[0])
    assert read(saved(tmp_path, "c.csv", "text\nOne, two\nThree, four\n"), 1, corpus.read_records)[0] == [
        {"text": "One, two"},
        {"text": "Three, four"},
    ]


def test_a_cell_that_is_too_long_is_refused_and_a_stray_quote_is_not(tmp_path):
    book = ("It was late, and dark.\n" + "Nobody, alas, came. " * 50 + "\n") * 1100
    for count in (1, 3):
        with pytest.raises(UsageError, match=r"a\.csv has a quoted cell of over 1 MB .* at byte 8;"):
            read(saved(tmp_path, "a.csv", f'id,text\n1,"{book}"\n2,end\n'), count, corpus.read_records)
    texts = ['"open', *["Nobody came. " * 80] * 1100]
    path = saved(tmp_path, "b.csv", "id,text\n" + "".join(f"1,{text}\n" for text in texts))
    assert read(path, 3, corpus.read_records) == ([{"id": "1", "text": text} for text in texts], {})


def test_json(tmp_path):
    text = '{"a": [[1, 2]], "b": ["x"]}\n\n{"cut\n[1]\n' + "[" * 5000 + '\n{"a": [[1], [2, 3]], "b": "\\ud83d"}'
    (first, second), dropped = read(saved(tmp_path, "a.jsonl", text), 3, corpus.read_records)
    assert (first["a"].shape, first["b"], second) == ((1, 2), ["x"], {"a": [[1], [2, 3]], "b": "?"})
    assert dropped == {"lines that are not valid JSON": 2, "records that are not JSON objects": 1}
    records = [{"text": "a"}, {"text": "b"}]
    for text in (json.dumps(records), json.dumps({"data": records}, indent=2), "\n".join(map(json.dumps, records))):
        assert read(saved(tmp_path, "a.json", text), 3, corpus.read_records) == (records, {})


@pytest.mark.parametrize("options", [{}, {"indent": 2}, {"ensure_ascii": False, "separators": (",", ":")}], ids=str)
def test_the_parts_of_a_json_list_share_it_however_large_it_is(tmp_path, monkeypatch, options):
    monkeypatch.setattr(json_text, "_BLOCK_BYTES", 7)
    monkeypatch.setattr(json_records, "MAX_JSON_BYTES", 100)
    rng = random.Random(0)
    texts = ["".join(rng.choices('\\"[]{},\né', k=rng.randrange(9))) for _ in range(60)]
    records = [{"text": text, "turns": [{text: [text]}, {}]} for text in texts]
    path = saved(tmp_path, "a.json", ("\ufeff " + json.dumps([*records, 5], **options) + "\n").encode())
    for count in (2, 7, 300):
        job = Job("")
        each = [list(corpus.read_records(part, job)) for part in parts(path, count)]
        assert [pair for own in each for pair in own] == list(enumerate(records))
        assert max(map(len, each)) <= 80 // count + 1
        assert job.dropped == {"records that are not JSON objects": 1}


@pytest.mark.parametrize("text", ['[{"a": 1}, {"a": 2}', '[{"a": 1}, {"a": 2}] [', '[{"a": 1}, {"a" 2}]'])
def test_a_broken_json_list_is_refused_in_parts_too(tmp_path, text):
    with pytest.raises(InputError, match="not valid JSON"):
        read(saved(tmp_path, "a.json", text.encode()), 3, corpus.read_records)


def save_table(path, table, rows):
    if path.suffix == ".parquet":
        pq.write_table(table, path, row_group_size=rows, compression="none")
    else:
        with (pa.ipc.new_stream if path.suffix == ".arrow" else pa.ipc.new_file)(path, table.schema) as writer:
            writer.write_table(table, rows)
    return path


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    return [plain(item) for item in value] if isinstance(value, list | np.ndarray) else value


TABLE = pa.table(
    {
        "text": [f"row {n}" for n in range(30)],
        "codes": pa.array([None if n == 4 else [[n] * (n % 5)] * 2 for n in range(30)], pa.list_(pa.list_(pa.int16()))),
        "fixed": pa.array([[n, 0.5] for n in range(30)], pa.list_(pa.float32(), 2)),
        "ragged": [[[1], [n] * (n % 3)] for n in range(30)],
        "holes": [[n, None] for n in range(30)],
        "audio": [{"array": [0.25] * n, "rate": 8000} for n in range(30)],
    }
)


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.feather"])
def test_columnar(tmp_path, name):
    path = save_table(tmp_path / name, TABLE, 4)
    for count in (1, 3, 20):
        rows, _ = read(path, count, corpus.read_records)
        assert plain(rows) == TABLE.to_pylist()
    assert (rows[3]["codes"].dtype, rows[3]["codes"].shape) == (np.int16, (2, 3))
    assert (rows[3]["fixed"].dtype, rows[3]["audio"]["array"].shape) == (np.float32, (3,))
    assert all(list(corpus.read_records(item, Job(""))) for item in parts(path, 3))
    assert next(corpus.read_records(parts(path)[0], Job(""), columns=["text", "absent"])) == (0, {"text": "row 0"})


def test_hugging_face_arrays(tmp_path):
    import datasets

    latents = [np.arange(n * 3, dtype=np.float32).reshape(n, 3) for n in (2, 5)]
    features = datasets.Features(x=datasets.Array2D((None, 3), "float32"))
    datasets.Dataset.from_dict({"x": latents}, features).save_to_disk(tmp_path)
    rows, _ = read(next(tmp_path.glob("*.arrow")), 1, corpus.read_records)
    for row, expected in zip(rows, latents, strict=True):
        np.testing.assert_array_equal(row["x"], expected, strict=True)


@pytest.mark.parametrize(
    "name", ["a.csv", "a.tsv", "a.jsonl", "a.json", "a.jsonl.gz", "a.jsonl.zst", "a.parquet", "a.arrow"]
)
def test_damaged_corpora_raise_only_our_errors(tmp_path, name):
    lines = "\n".join(map(json.dumps, TABLE.slice(0, 3).to_pylist())).encode()
    write(tmp_path, {"a.csv": 'label,text\n1,"a ""b""\nc"\n2,é\n', "a.tsv": "label\ttext\n1\ta\n".encode("utf-16")})
    write(tmp_path, {"a.jsonl": lines, "a.jsonl.gz": gzip.compress(lines), "a.jsonl.zst": zstandard.compress(lines)})
    write(tmp_path, {"a.json": json.dumps(TABLE.slice(0, 2).to_pylist())})
    if name.endswith((".parquet", ".arrow")):
        save_table(tmp_path / name, TABLE.slice(0, 4), 2)
    sound, rng, refused = (tmp_path / name).read_bytes(), random.Random(name), 0
    for _ in range(200):
        path = saved(tmp_path, name, mutate(sound, rng))
        try:
            refused += bool(read(path, 2, corpus.read_records)[1])
            read(path, 2, corpus.read_paragraphs)
        except ShardkitError:
            refused += 1
    assert refused


def test_limits_hold_under_a_memory_cap(tmp_path):
    write(tmp_path, {"bomb.txt.zst": zstandard.compress(b"a" * 20_000_000) * 500})
    write(
        tmp_path, {"bomb.txt.gz": gzip.compress(b"a" * 10_000_000) * 500, "quotes.csv": "a,text\n" + '1,"x\n' * 50_000}
    )
    for name, size in (("line.txt", 300_000_000), ("list.json", 3_000_000_000)):
        with open(tmp_path / name, "wb") as file:
            file.write(b"[\n" + b"a\n" * 50_000)
            file.truncate(size)
    code = """
from pathlib import Path
from shardkit.builders import InputError
from shardkit.builders._recipe import Job
from shardkit.builders._sources import corpus
from shardkit.builders._sources.files import File
from shardkit.builders._sources.input import Input
for path in sorted(Path(sys.argv[1]).iterdir()):
    item, job = Input(path.name, File(path.name, str(path), path.stat().st_size)), Job("")
    try:
        read = corpus.read_lines if ".txt" in path.name else corpus.read_records
        print(sum(1 for _ in read(item, job)), *job.dropped)
    except InputError as error:
        print(error.reason)
"""
    expected = ["expands too much", "expands too much", "50001 lines longer than 64 MB", "too large", "50000"]
    assert run_capped(code, tmp_path) == expected
