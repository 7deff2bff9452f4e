"""Each public name of the toolkit documents its arguments, and has an example that runs."""

import doctest
import inspect
import re
import shutil

import numpy as np
import pytest
from PIL import Image

import shardkit
from shardkit import builders, ops
from shardkit.builders import Accepts, Field, Input, Job, find_inputs, media, models, text
from tests.support.inputs import write
from tests.support.media import make_video

TOOLKIT = [getattr(module, name) for module in (media, text, models, ops) for name in module.__all__]
OTHERS = [
    *(media.Media.frames, media.Media.audio, Input.sidecar, Field.conform, shardkit.Writer, shardkit.UsageError),
    *(builders.find_inputs, builders.stable_hash, builders.splitmix64, builders.MachineError),
]
DOCUMENTED = [each for each in TOOLKIT + OTHERS if callable(each)]


@pytest.fixture(scope="module")
def samples(tmp_path_factory):
    folder = tmp_path_factory.mktemp("samples")
    write(folder, {"book.txt": "One.\nTwo.\n\nThree.\n", "table.jsonl": '{"text": "Hello", "label": 1}\n'})
    subtitles = "1\n00:00:00,500 --> 00:00:01,500\n<i>Hello there.</i>\n"
    write(folder / "videos", {"talk.srt": subtitles, "talk.txt": "A café.", "talk.info.json": '{"title": "A talk"}'})
    make_video(folder / "videos/talk.mp4", 2)
    shutil.copytree(folder / "videos", folder / "with-more")
    Image.new("RGB", (64, 48)).save(folder / "with-more/talk.jpg")
    np.save(folder / "with-more/talk.npy", [1, 2, 3])
    return folder


@pytest.mark.parametrize("documented", DOCUMENTED, ids=lambda each: each.__qualname__)
def test_the_example_runs(documented, samples, monkeypatch, request):
    if documented is models.load_model:
        request.getfixturevalue("shared")
    monkeypatch.chdir(samples)
    (item,) = find_inputs("with-more", Accepts(media.VIDEO_SUFFIXES, text.TRANSCRIPT_SUFFIXES | {".jpg", ".npy"}))
    book, table = find_inputs(["book.txt", "table.jsonl"], Accepts(corpora=frozenset({".txt", ".jsonl"})))
    tokenizer = text.make_tokenizer(None, ["a cat"], special_tokens=["[PAD]"])
    names = {
        name: getattr(module, name) for module in (shardkit, builders) for name in module.__all__ if name != "open"
    }
    names |= {"np": np, "shardkit": shardkit, "ops": ops, "media": media, "text": text, "models": models}
    names |= {"item": item, "book": book, "table": table, "job": Job(""), "assets": {"tokenizer.json": tokenizer.data}}
    examples = doctest.DocTestParser().get_doctest(inspect.getdoc(documented), names, documented.__name__, None, 0)
    failed, attempted = doctest.DocTestRunner().run(examples)
    assert attempted and not failed


@pytest.mark.parametrize("function", [*filter(inspect.isfunction, DOCUMENTED)], ids=lambda each: each.__qualname__)
def test_every_argument_is_explained(function):
    lines = re.findall(r"^    ([\w, ]+): ", inspect.getdoc(function), re.MULTILINE)
    explained = {name for line in lines for name in line.split(", ")}
    assert explained == inspect.signature(function).parameters.keys() - {"self"}
