"""Conversations in the tests of `chat`, and what a processor makes of them."""

import json

import numpy as np
import torch
from PIL import Image

import shardkit
from shardkit.builders import build
from shardkit.builders.text import Tokenizer

SIZES = [(40, 50), (150, 61), (9, 200), (300, 300), (64, 96), (5, 7)]  # height and width


def picture(number):
    """Shapes of several colours on a slope, with sharp edges."""
    rng, (height, width) = np.random.default_rng(number), SIZES[number]
    cloud = Image.fromarray(rng.integers(0, 256, (4, 5, 3), np.uint8)).resize((width, height), Image.BICUBIC)
    squares = Image.fromarray(rng.integers(0, 256, (7, 6, 3), np.uint8)).resize((width, height), Image.NEAREST)
    return Image.blend(cloud, squares, 0.5)


def turn(role, *parts, **more):
    """A number stands for that picture."""
    content = [
        {"type": "text", "text": p} if isinstance(p, str) else {"type": "image", "path": f"{p}.png"} for p in parts
    ]
    return {"role": role, "content": content, **more}


def exchange(*parts, answer="It is a cat."):
    return [turn("user", *parts), turn("assistant", answer)]


WITH_PICTURES = [
    exchange(0, "What is in this picture?"),
    [turn("system", "Be brief."), *exchange(1, 2, "And these?"), *exchange("Or ", 3, " this?", answer="5 cats, é")],
    exchange("What is a cat?", answer="An animal."),
    exchange(4, "What?"),
    exchange(5, "And this?", answer="A dot."),
]
WITHOUT_PICTURES = [
    exchange("What is a cat?"),
    [turn("system", "Be brief."), *exchange("Hello"), *exchange("How many?", answer="5 cats, é")],
    exchange("Why?", answer="Because."),
]


def write(folder, records, name="chats.jsonl"):
    """With the pictures beside them. A list stands for a record's messages."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(len(SIZES)):
        picture(number).save(folder / f"{number}.png")
    records = [{"messages": each} if isinstance(each, list) else each for each in records]
    (folder / name).write_text(json.dumps(records) if name.endswith(".json") else "\n".join(map(json.dumps, records)))
    return folder / name


def built(inputs, out, processor, **settings):
    build(inputs, out, recipe="chat", settings={"processor": str(processor), **settings}, workers=0)
    return shardkit.open(out)


def in_order(ds):
    """Its rows, in the order of the records."""
    return sorted(range(len(ds)), key=lambda row: ds.describe(row)["position"])


def stacked(ds, rows):
    return {key: torch.from_numpy(np.stack([ds[row][key] for row in rows])) for key in ds[rows[0]]}


def processed(processor, conversations, folder, **options):
    """The processor's own batch."""

    def own(message):
        if not hasattr(processor, "tokenizer"):
            return message | {"content": "".join(part["text"] for part in message["content"])}
        parts = [part | {"path": str(folder / part["path"])} if "path" in part else part for part in message["content"]]
        return message | {"content": parts}

    padding = {"processor_kwargs": {"padding": True}} if hasattr(processor, "tokenizer") else {"padding": True}
    given = [list(map(own, each)) for each in conversations]
    return processor.apply_chat_template(
        given, tokenize=True, return_dict=True, return_tensors="pt", **padding, **options
    )


def answers(ds, row):
    """The text of each run of tokens that have labels."""
    labels, tokenizer = ds.finish(ds[row])["labels"], Tokenizer(ds.asset("tokenizer.json"))
    runs = np.split(labels, np.flatnonzero(np.diff(labels < 0)) + 1)
    return [tokenizer.decode(run) for run in runs if run[0] >= 0]
