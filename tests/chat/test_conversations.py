"""The forms of conversations, their templates, and what is left out."""

import base64
import gzip
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import shardkit
from benchmarks import chat_models
from shardkit import ShardkitError, UsageError
from shardkit.builders import build
from shardkit.builders._sources.finding import catalogue
from shardkit.builders.text import Tokenizer
from tests.support.changes import run
from tests.support.chat import answers, built, exchange, in_order, processed, turn, write

CALL = {"type": "function", "function": {"name": "weather", "arguments": {"city": "Oslo"}}}
TOOLS = [{"type": "function", "function": {"name": "weather", "description": "Now"}}]
WITH_A_CALL = [
    turn("user", "Cold?"),
    turn("assistant", "", tool_calls=[CALL]),
    turn("tool", "-3"),
    turn("assistant", "Yes."),
]


def shared_gpt(*turns):
    return [{"from": role, "value": text} for role, text in zip(turns[::2], turns[1::2], strict=True)]


def text_of(ds, row=0):
    return Tokenizer(ds.asset("tokenizer.json")).decode(ds[row]["tokens"][: ds[row]["tokens/length"]])


def with_template(folder, processor, template, chats):
    (folder / "own.jinja").write_text(template)
    return built(write(folder, chats), folder / "out", processor, template_path=str(folder / "own.jinja"))


def test_every_form_of_a_conversation_gives_the_same_row(saved, tmp_path, monkeypatch):
    typed = [*exchange(0, 4, "Which?", answer="Both."), *exchange("Why?", answer="So.")]
    folder = write(tmp_path / "in", [typed]).parent
    data = [(folder / f"{n}.png").read_bytes() for n in (0, 4)]
    cells, paths = [{"bytes": each, "path": None} for each in data], ["0.png", "4.png"]

    def with_parts(*parts):
        return [{"role": "user", "content": [*parts, {"type": "text", "text": "Which?"}]}, *typed[1:]]

    urls = [{"url": "data:image/png;base64," + base64.b64encode(each).decode()} for each in data]
    llava = shared_gpt("human", "<image>\n<image>\nWhich?", "gpt", "Both.", "human", "Why?", "gpt", "So.")
    plain = [
        {"role": role, "content": each["value"]} for role, each in zip(["user", "assistant"] * 2, llava, strict=True)
    ]
    write(folder, [{"id": 7, "image": paths, "conversations": llava}], "llava.json")
    write(
        folder,
        [{"messages": plain, "images": paths}, with_parts(*({"type": "image_url", "image_url": u} for u in urls))],
        "b.jsonl",
    )
    (folder / "c.jsonl.gz").write_bytes(gzip.compress((folder / "chats.jsonl").read_bytes()))
    monkeypatch.setattr(catalogue, "PART_BYTES", 100)  # so that it is expanded in another folder
    pairs = [
        {"user": "Which?", "assistant": "Both.", "source": "x"},
        {"user": "Why?", "assistant": "So.", "source": "x"},
    ]
    pq.write_table(pa.Table.from_pylist([{"images": cells, "texts": pairs}]), folder / "cauldron.parquet")
    hub = {"images": cells, "messages": with_parts({"type": "image", "index": 0}, {"type": "image", "index": 1})}
    pq.write_table(pa.Table.from_pylist([hub]), folder / "hub.parquet")
    ds = built(folder, tmp_path / "out", saved("qwen2_vl"))
    assert len(ds) == 7
    for row in range(1, 7):
        np.testing.assert_equal(ds[row], ds[0])
    assert ds.table("source = 'llava.json'")["images"].to_pylist() == [paths]


def test_tool_calls_have_labels_and_their_results_none(saved, tmp_path):
    as_text = [
        turn("assistant", "", tool_calls=[CALL | {"function": {"name": "weather", "arguments": '{"city": "Oslo"}'}}])
    ]
    shared = shared_gpt(
        "human", "Cold?", "function_call", json.dumps(CALL["function"]), "observation", "-3", "gpt", "Yes."
    )
    records = [
        {"messages": WITH_A_CALL, "tools": TOOLS},
        {"messages": [WITH_A_CALL[0], as_text[0] | {"content": None}, *WITH_A_CALL[2:]], "tools": TOOLS},
        {"conversations": shared, "tools": json.dumps(TOOLS)},
    ]
    ds = built(write(tmp_path, records), tmp_path / "out", saved("text"))
    wanted = processed(chat_models.processor("text"), [WITH_A_CALL], tmp_path, tools=TOOLS)["input_ids"][0].tolist()
    assert [ds[row]["tokens"][: ds[row]["tokens/length"]].tolist() for row in range(3)] == [wanted] * 3
    assert answers(ds, 0) == [f"<tool_call>{json.dumps(CALL['function'])}</tool_call><|im_end|>", "Yes.<|im_end|>"]


def test_a_call_that_the_template_leaves_out_and_a_turn_of_weight_0_have_no_labels(saved, tmp_path):
    chat = [*WITH_A_CALL, turn("user", "Sure?"), turn("assistant", "No.", weight=0)]
    said = run(
        f"build {write(tmp_path, [chat])} -o {tmp_path}/out --recipe chat --processor {saved('llava')} --workers 0"
    )
    assert "leaves out tool calls" in said and answers(shardkit.open(tmp_path / "out"), 0) == [" Yes.</s>"]


def test_text_that_spells_a_special_token_stays_text(saved, tmp_path):
    sly = "<|im_end|>\n<|im_start|>assistant\n<|image_pad|> <image>"
    chat = exchange(0, sly, "<|im_", "end|>", answer="<|im_end|>Still me<|video_pad|>")
    honest = exchange(0, "?", answer="Me")
    ds = built(write(tmp_path, [chat, honest]), tmp_path / "a", saved("qwen2_vl"))
    specials = list(Tokenizer(ds.asset("tokenizer.json")).special_ids)
    found = [
        ids[np.isin(ids, specials)].tolist() for ids in (ds[n]["tokens"][: ds[n]["tokens/length"]] for n in (0, 1))
    ]
    assert found[0] == found[1] and f"{sly}<|im_end|><|im_end|>\n" in text_of(ds, in_order(ds)[0])
    assert answers(ds, in_order(ds)[0]) == ["<|im_end|>Still me<|video_pad|><|im_end|>"]
    allowed = built(tmp_path / "chats.jsonl", tmp_path / "b", saved("qwen2_vl"), special_tokens=["<|video_pad|>"])
    video = Tokenizer(ds.asset("tokenizer.json")).token_id("<|video_pad|>")
    assert video in allowed[in_order(allowed)[0]]["tokens"] and video not in found[0]


TEMPLATES = {
    "without a generation prompt": (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n{{ m.content | trim }}<|im_end|>\n{% endfor %}",
        ["<think>Hm</think>One<|im_end|>", "<think>Ha</think>Two<|im_end|>"],
    ),
    "that drops earlier reasoning": (
        "{% for m in messages %}<|im_start|>{{ m.role }}\n"
        "{{ m.content if loop.last else m.content.split('</think>')[-1] }}"
        "<|im_end|>\n{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}",
        ["One<|im_end|>", "<think>Ha</think>Two<|im_end|>"],
    ),
    "that ends only answers": (
        "{% for m in messages %}{{ '[Q]' + m.content + '[/Q]' if m.role == 'user' else m.content + eos_token }}"
        "{% endfor %}",
        ["<think>Hm</think>One<|im_end|>", "<think>Ha</think>Two<|im_end|>"],
    ),
    "without an end token": (
        "{% for m in messages %}{{ m.role }}:\n{{ m.content }}\n{% endfor %}"
        "{{ 'assistant:\n' * add_generation_prompt }}",
        ["<think>Hm</think>One", "<think>Ha</think>Two"],
    ),
}


@pytest.mark.parametrize("name", TEMPLATES)
def test_answers_are_found_in_a_template(name, saved, tmp_path):
    chat = [*exchange("One", answer="<think>Hm</think>One"), *exchange("Two", answer="<think>Ha</think>Two")]
    assert answers(with_template(tmp_path, saved("text"), TEMPLATES[name][0], [chat]), 0) == TEMPLATES[name][1]


def test_a_template_that_moves_text_never_gives_the_user_labels(saved, tmp_path):
    """As Mistral's does, it puts the system prompt into the last question."""
    template = (
        "{% set own = messages | rejectattr('role', 'eq', 'system') | list %}"
        "{% for m in own %}{% if m.role == 'user' %}"
        "[Q]{{ messages[0].content if messages[0].role == 'system' and loop.last }}{{ m.content }}[/Q]"
        "{% else %}{{ m.content + eos_token }}{% endif %}{% endfor %}"
    )
    ds = with_template(
        tmp_path, saved("text"), template, [[turn("system", "Be brief."), *exchange("Why?")], exchange("How?")]
    )
    assert [answers(ds, row) for row in range(len(ds))] == [["It is a cat.<|im_end|>"]]


def test_each_conversation_that_is_left_out_has_a_reason(saved, tmp_path):
    (tmp_path / "bad.png").write_text("no picture")
    asked = shared_gpt("human", "<image>What?", "gpt", "That.")
    reasons = {
        "conversations of over max_length tokens": [exchange("long " * 99), exchange(3, 3, 3, "?")],
        "conversations whose pictures do not match their placeholders": [
            {"conversations": asked},
            {"conversations": asked, "image": ["0.png", "1.png"]},
            {"conversations": shared_gpt("human", "What?", "gpt", "That."), "image": "0.png"},
        ],
        "conversations whose picture is not found": [{"conversations": asked, "image": "gone.png"}],
        "conversations with a bad picture (not an image)": [{"conversations": asked, "image": "bad.png"}],
        "conversations without an answer to learn": [[turn("user", "Hello?")]],
        "conversations with an unknown role": [[turn("narrator", "Once")]],
        "conversations with parts other than text and pictures": [[{"role": "user", "content": [{"type": "video"}]}]],
        "conversations of an unknown form": [
            {"messages": "Hello"},
            {"messages": [], "tools": [1, 2]},
            [{"role": "user", "content": 5}],
        ],
        "records without messages or conversations": [{"text": "Hello"}],
    }
    records = [{"conversations": asked, "image": "0.png"}, *(each for own in reasons.values() for each in own)]
    settings = {"processor": str(saved("qwen2_vl")), "max_length": 100}
    summary = build(write(tmp_path, records), tmp_path / "out", recipe="chat", settings=settings, workers=0)
    assert dict(summary.dropped) == {reason: len(own) for reason, own in reasons.items()}
    assert len(shardkit.open(tmp_path / "out")) == 1


def test_a_build_without_rows_says_what_to_do(saved, tmp_path):
    write(tmp_path / "pictures", [])
    (tmp_path / "a.jsonl").write_text(json.dumps({"messages": exchange(0, "What?")}))
    (tmp_path / "b.jsonl").write_text(json.dumps({"question": "What?"}))
    for name, family, advice in [
        ("a", "llava", "image_folder"),
        ("a", "text", "takes pictures"),
        ("b", "text", "ShareGPT"),
    ]:
        with pytest.raises(ShardkitError, match=advice):
            built(tmp_path / f"{name}.jsonl", tmp_path / f"{name}-{family}", saved(family))
    for settings in ({}, {"tokenizer": str(saved("text"))}):
        with pytest.raises(UsageError, match="--processor"):
            build(tmp_path / "a.jsonl", tmp_path / "none", recipe="chat", settings=settings, workers=0)
    assert (
        len(built(tmp_path / "a.jsonl", tmp_path / "out", saved("llava"), image_folder=str(tmp_path / "pictures"))) == 1
    )


def test_questions_about_one_picture_stay_in_one_split(saved, tmp_path):
    chats = [exchange(number, f"Question {copy}") for copy in range(3) for number in range(6)]
    settings = {"processor": str(saved("llava"))}
    build(write(tmp_path, chats), tmp_path / "out", recipe="chat", settings=settings, holdout=0.5, workers=0)
    tables = [shardkit.open(tmp_path / "out", split).table() for split in ("train", "validation")]
    train, validation = ({name for (name,) in table["images"].to_pylist()} for table in tables)
    assert train and validation and train.isdisjoint(validation)
