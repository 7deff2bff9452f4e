"""Small inputs for the tests of finding and reading. No media is opened there, so any bytes will do."""

import io
import subprocess
import sys
import tarfile

from shardkit.builders import Accepts, File, Input, InputError
from shardkit.builders._sources.finding import find
from shardkit.builders._sources.input import Reading
from shardkit.builders.media import AUDIO_SUFFIXES, IMAGE_SUFFIXES, VIDEO_SUFFIXES
from shardkit.builders.text import TRANSCRIPT_SUFFIXES

VIDEOS = Accepts(VIDEO_SUFFIXES, TRANSCRIPT_SUFFIXES, columns=("path", "transcript"))
PICTURES = Accepts(IMAGE_SUFFIXES, columns=("text", "path"))
SPEECH = Accepts(
    AUDIO_SUFFIXES,
    TRANSCRIPT_SUFFIXES,
    frozenset({".parquet", ".arrow", ".jsonl"}),
    columns=("path", "text", "normalized_text"),
)
TEXT = Accepts(corpora=frozenset({".txt", ".tsv", ".csv", ".jsonl", ".json", ".parquet", ".arrow"}), by_part=True)


def write(folder, files):
    """`files` maps names to contents, or is a list of names, each of which then holds itself."""
    for name, content in (files if isinstance(files, dict) else {name: name for name in files}).items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode(errors="surrogateescape"))
    return folder


def tar_bytes(members, mode="w"):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return buffer.getvalue()


def search(specs, accepts, encoding=None, layout=None):
    """(inputs by name, reasons for skipping by name)."""
    found = find(
        [str(spec) for spec in (specs if isinstance(specs, list) else [specs])], accepts, Reading(encoding, layout)
    )
    assert [source.name for source in found.sources] == sorted({source.name for source in found.sources})
    given = [item for source in found.sources for item in source.inputs()]
    errors = found.skipped + [item for item in given if isinstance(item, InputError)]
    return {item.name: item for item in given if isinstance(item, Input)}, {e.name: e.reason for e in errors}


def sidecars(inputs):
    return {name: [sidecar.name for sidecar in item.sidecars] for name, item in inputs.items()}


def columns(inputs):
    return {name: item.columns for name, item in inputs.items()}


def parts(path, count=1):
    file = File(path.name, str(path), path.stat().st_size)
    return [Input(f"{path.name}#{index}", file, part=(index, count)) for index in range(count)]


def mutate(data, rng):
    """The data with a few bytes cut, repeated, changed or inserted."""
    data = bytearray(data)
    for _ in range(rng.randint(1, 4)):
        at, length = rng.randrange(len(data) + 1), rng.randint(1, 12)
        marks = [bytes([byte]) for byte in b"\"',;|\t\r\n\0\\/.:[]{}&*!<=#-e9 "] + [b"\xff\xfe", b"\\ud800", b"://"]
        choices = [b"", data[at : at + length] * 3, rng.randbytes(length), rng.choice(marks) + data[at : at + length]]
        data[at : at + length] = rng.choice([*choices, choices[-1]])
    return bytes(data[: rng.randrange(len(data) + 1)] if rng.random() < 0.1 else data)


def run_capped(code, *arguments):
    """What some Python code prints when it may use 2 GB."""
    cap = "import resource, sys; resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))\n"
    command = [sys.executable, "-c", cap + code, *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()
