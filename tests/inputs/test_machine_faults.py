"""A fault of the machine, at any read, is neither swallowed nor made an input's."""

import errno
import gzip
import io
import itertools
import json
import os
import socket
import sys
import tempfile
from types import SimpleNamespace
from unittest.mock import Mock

import av
import numpy as np
import pyarrow as pa
import pyarrow.feather
import pyarrow.parquet as pq
import pytest
import zstandard
from PIL import Image, ImageFile

from shardkit import UsageError
from shardkit._failures import is_out_of_memory
from shardkit.builders import File, InputError, Job, MachineError
from shardkit.builders._features.speech.loading import load_speech_model
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes.interleave.encoders import load_snac
from shardkit.builders._recipes.objectives.components import vq
from shardkit.builders._recipes.tts.codec import Codec
from shardkit.builders._registry import built_in
from shardkit.builders._sources.columnar import columnar_records
from shardkit.builders._sources.finding import find
from shardkit.builders._sources.media.container import Container
from shardkit.builders.media import open_media, read_audio, read_image
from shardkit.builders.text import make_tokenizer
from tests.support.clips import noise, write_wav
from tests.support.inputs import write
from tests.support.media import as_file, make_video
from tests.support.objectives import TOKENS

FAULTS = {
    "service": lambda: MachineError("the token has expired"),
    "mount": lambda: OSError(errno.ESTALE, "Stale file handle"),
    "memory": MemoryError,
}
SRT = "1\n00:00:00,000 --> 00:00:04,000\na b c d e f g h i\n"
TRAINED = {"vocab_size": 512}
GRID = {"image_height": 16, "image_width": 16}
CASES = {
    "bert": ("a.txt.gz", TRAINED),
    "lm": ("a.txt.zst", TRAINED),
    "cls": ("a.parquet", TRAINED),
    "mlm": ("a.arrow", TRAINED),
    "vit": ("pictures", GRID),
    "dalle": ("pictures", TRAINED | GRID),
    "s2t": ("sounds", TRAINED),
    "clap": ("sounds", {"tokenizer": "vocab.txt"}),
    "tts": ("a.parquet", {"min_dur": 0.01, "add_columns": ["label"]}),
    "interleave": ("codes", {"tokenizer": "vocab.txt"}),
    "reserve": ("videos", {**TRAINED, "output_grid": [2, 3], "num_segments": 2}),
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("inputs")
    files = {
        "vocab.txt": "\n".join(TOKENS),
        "a.txt.gz": gzip.compress(b"a b\nc d\n"),
        "a.txt.zst": zstandard.compress(b"a b\n"),
        "pictures/a.txt": "a b",
        "pictures/a.cls": "cat",
        "sounds/a.txt": "a b",
        "sounds/a.json": "{}",
        "codes/a.srt": SRT,
        "videos/a.en.srt": SRT,
        "videos/a.de.srt": SRT,
        "videos/a.info.json": json.dumps({"id": "a", "language": "de"}),
    }
    write(root, files)
    Image.new("RGB", (16, 16)).save(root / "pictures/a.png")
    np.save(root / "pictures/a.npy", [1])
    np.save(root / "codes/a.npy", np.arange(70))
    write_wav(root / "sounds/a.wav", noise(3200), 16000)
    make_video(root / "videos/a.mp4", 7)
    table = pa.table({"text": ["a b"], "label": [1], "audio_latent": [np.ones((9, 2)).tolist()]})
    pq.write_table(table, root / "a.parquet")
    pa.feather.write_feather(table, root / "a.arrow")
    return root


def fail_read(patch, number, fault):
    """Makes one read of any File fail. Returns a list that then holds the fault."""
    reads, raised = itertools.count(), []

    class Failing(io.BufferedReader):
        def read(self, *size):
            if next(reads) == number:
                raised.append(fault())
                raise raised[0]
            return super().read(*size)

        def readinto(self, buffer):
            data = self.read(len(buffer))
            buffer[: len(data)] = data
            return len(data)

    patch.setattr(File, "open", lambda file: Failing(io.FileIO(file.location)))
    return raised


def prepare_and_load(name, inputs, settings):
    kind = built_in(name)
    recipe = kind(*kind.prepare(kind.settings_type.from_values(settings), inputs, Job("prepare", holdout=1e-9)))
    return [row for item in inputs for row in recipe.load(item, Job(item.name))]


@pytest.mark.parametrize("fault", FAULTS)
@pytest.mark.parametrize("recipe", CASES)
def test_a_failed_read_is_raised_as_the_machines(recipe, fault, folder, monkeypatch):
    monkeypatch.chdir(folder)
    # Read Arrow as a stream, and not mapped.
    monkeypatch.setattr("shardkit.builders._sources.columnar.is_url", lambda location: location.endswith(".arrow"))
    path, settings = CASES[recipe]
    inputs = [item for source in find([path], built_in(recipe).accepts).sources for item in source.inputs()]
    for number in itertools.count():
        raised = fail_read(monkeypatch, number, FAULTS[fault])
        try:
            rows = prepare_and_load(recipe, inputs, settings)
        except Exception as error:
            assert not isinstance(error, InputError | UsageError), number
            assert error is raised[0] or (is_out_of_memory(error) if fault == "memory" else type(error) is MachineError)
        else:
            assert not raised, f"the fault of read {number} was swallowed"
            break
    assert number
    assert rows


def raising(error):
    def fail(*_, **__):
        raise error

    return fail


def assert_out_of_memory(read):
    with pytest.raises(MemoryError) as caught:
        read()
    assert not isinstance(caught.value, InputError)


def test_a_decoder_without_memory_is_not_a_damaged_file(folder, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ImageFile.ImageFile, "load", raising(OSError("out of memory when reading image file")))
        assert_out_of_memory(lambda: read_image(as_file(folder / "pictures/a.png")))

    no_memory, stream_of = av.error.MemoryError(errno.ENOMEM, "Cannot allocate memory"), Container.stream

    class Starved:
        def __init__(self, stream):
            self._stream = stream
            self.codec_context = SimpleNamespace(
                decode=raising(no_memory), width=64, height=64, has_b_frames=False, sample_aspect_ratio=None
            )

        def __getattr__(self, name):
            return getattr(self._stream, name)

    video = as_file(folder / "videos/a.mp4")
    monkeypatch.setattr(Container, "stream", lambda *arguments: Starved(stream_of(*arguments)))
    assert_out_of_memory(lambda: read_audio(video, None))
    with open_media(video) as media:
        assert_out_of_memory(lambda: list(media.frames([1.0])))
    monkeypatch.setattr(av, "open", raising(no_memory))
    monkeypatch.setattr("mmap.mmap", raising(OSError(errno.ENOMEM, "Cannot allocate memory")))
    assert_out_of_memory(lambda: open_media(video))


def test_a_file_that_states_an_impossible_size_is_damaged(folder, tmp_path):
    video = bytearray((folder / "videos/a.mp4").read_bytes())
    at = video.index(b"stts") + 8
    video[at : at + 4] = (2**28 + 5).to_bytes(4)  # the number of entries
    stream, table = io.BytesIO(), pa.table({"text": ["a" * 12345]})
    with pa.ipc.new_stream(stream, table.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write(table)
    arrow = stream.getvalue().replace((12345).to_bytes(8, "little"), (2**50).to_bytes(8, "little"))
    write(tmp_path, {"a.mp4": bytes(video), "a.arrow": arrow})
    for name, read in (("a.mp4", open_media), ("a.arrow", lambda file: list(columnar_records(file)))):
        with pytest.raises(InputError, match=r"states an? (impossible )?size") as caught:
            read(as_file(tmp_path / name))
        assert not is_out_of_memory(caught.value)


@pytest.mark.parametrize("make_file", [lambda: open("/dev/full", "r+b"), raising(OSError(errno.EROFS, "Read-only"))])  # noqa: SIM115
def test_a_temporary_folder_that_is_full_or_unusable(make_file, monkeypatch):
    monkeypatch.setattr(tempfile, "TemporaryFile", make_file)
    with pytest.raises(MachineError, match="TMPDIR"), Spool() as spool:
        spool.put(b"frame")


def test_a_tokenizers_config_on_a_lost_mount_is_not_passed_over(folder, monkeypatch):
    stat = os.stat

    def lost(path, **options):
        if str(path).endswith("tokenizer_config.json"):
            raise FAULTS["mount"]()
        return stat(path, **options)

    monkeypatch.setattr(os, "stat", lost)
    with pytest.raises(MachineError, match=r"tokenizer_config\.json"):
        make_tokenizer(str(folder / "vocab.txt"))


def caused_by(cause):
    error = OSError("cannot load it")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("library", "load"),
    [
        ("transformers", lambda: Codec("a/b")),
        ("snac", lambda: load_snac("a/b")),
        ("diffusers", lambda: vq.VQ("a/b", None)),
        ("transformers", lambda: load_speech_model("a/b", "WhisperModel", "--transcribe", "c/d")),
    ],
)
def test_a_model_that_the_machine_cannot_load(library, load, monkeypatch):
    cases = [
        (RuntimeError("CUDA out of memory. Tried to allocate 2.00 GiB"), MachineError, "not enough memory"),
        (RuntimeError("CUDA error: uncorrectable ECC error encountered"), MachineError, "GPU failed"),
        (caused_by(OSError(errno.ENOSPC, "No space left on device")), MachineError, "No space left"),
        (RuntimeError("I/O error: No space left on device (os error 28)"), MachineError, "No space left"),
        (caused_by(socket.gaierror(-3, "Temporary failure in name resolution")), MachineError, "cannot be reached"),
        (OSError("a/b is not a model"), UsageError, "cannot be loaded"),
    ]
    for fault, kind, message in cases:
        loader = type("Loader", (), {"from_pretrained": raising(fault)})
        monkeypatch.setitem(
            sys.modules, library, Mock(AutoConfig=loader, AutoProcessor=loader, SNAC=loader, VQModel=loader)
        )
        with pytest.raises(kind, match=message):
            load()


def test_a_gpu_that_fails_under_a_model(monkeypatch):
    def encode(message):
        config = SimpleNamespace(num_vq_embeddings=4, down_block_types=[0], in_channels=3)
        model = SimpleNamespace(config=config, device="cpu", quantize=None, encode=raising(RuntimeError(message)))
        monkeypatch.setattr(vq, "load_model", lambda *_, **__: model)
        vq.VQ("a/b", None).encode(np.zeros((1, 2, 2, 3), np.float32))

    for message in ("CUDA error: an illegal memory access was encountered", "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR"):
        with pytest.raises(MachineError, match="GPU failed"):
            encode(message)
    for message in ("CUDA error: out of memory", "shapes cannot be multiplied"):
        with pytest.raises(RuntimeError, match=message):
            encode(message)
