"""`update` and `verify` on conversations."""

import json

import numpy as np

import shardkit
from benchmarks import chat_models
from shardkit.builders import build
from shardkit.builders._recipes.chat import Chat
from tests.support.changes import run
from tests.support.chat import built, exchange, in_order, write

CHATS = [exchange(0, "Is /home/ann/cat.png this?"), exchange("What?"), exchange(1, 4, "And these?")]


def assert_same_rows(ds, wanted):
    for row, other in zip(in_order(ds), in_order(wanted), strict=True):
        np.testing.assert_equal(ds.finish(ds[row]), wanted.finish(wanted[other]))
        assert ds.describe(row)["messages"] == wanted.describe(other)["messages"]


def test_an_update_gives_the_rows_of_a_new_build(saved, tmp_path):
    out = tmp_path / "out"
    ds = built(write(tmp_path, CHATS), out, saved("idefics3"))
    ids = [ds.table()["id"][row].as_py() for row in in_order(ds)]
    new = [exchange(0, "Is /home/ann/cat.png this?", answer="No."), CHATS[1], exchange("Now ", 1, " or ", 4, "?" * 40)]

    def update(status=0, **line):
        (tmp_path / "fix.jsonl").write_text(json.dumps(line))
        return run(f"update {out} --table {tmp_path}/fix.jsonl --on id --workers 0", status)

    update(id=ids[0], text="No.")
    update(id=ids[2], messages=new[2])
    assert "pictures" in update(1, id=ids[1], messages=new[0])
    assert_same_rows(shardkit.open(out), built(write(tmp_path / "new", new), tmp_path / "wanted", saved("idefics3")))
    assert shardkit.verify(out).ok


def test_new_conversations_keep_the_system_prompt(saved, tmp_path):
    def record(answer):
        return {"conversations": [{"from": "human", "value": "What?"}, {"from": "gpt", "value": answer}]}

    for name, answer in (("out", "Yes."), ("wanted", "No.")):
        (tmp_path / f"{name}.jsonl").write_text(json.dumps({"system": "Be brief.", **record(answer)}))
        wanted = built(tmp_path / f"{name}.jsonl", tmp_path / name, saved("idefics3"))
    (tmp_path / "fix.jsonl").write_text(json.dumps({"row": 0, **record("No.")}))
    run(f"update {tmp_path}/out --table {tmp_path}/fix.jsonl --on row --workers 0")
    assert "Be brief." in wanted.describe(0)["messages"]
    assert_same_rows(shardkit.open(tmp_path / "out"), wanted)


def test_another_processor_needs_no_pictures_read(saved, tmp_path):
    other, out = chat_models.processor("idefics3"), tmp_path / "out"
    other.tokenizer.add_tokens(["cat", "What"])
    other.chat_template = other.chat_template.replace("capitalize", "upper")
    other.save_pretrained(tmp_path / "other")
    built(write(tmp_path, CHATS), out, saved("idefics3"))
    wanted = built(tmp_path / "chats.jsonl", tmp_path / "wanted", tmp_path / "other")
    (tmp_path / "0.png").unlink()
    assert "build the dataset again" in run(f"update {out} --tokenizer {saved('llava')} --workers 0", 2)
    run(f"update {out} --tokenizer {tmp_path}/other --workers 0")
    assert_same_rows(shardkit.open(out), wanted)


FAULTS = {
    "an id is outside the vocabulary": ("tokens", lambda x: np.append(x[:-1], 9999)),
    "its placeholders are not as many as its pictures need": ("tokens", np.ones_like),
    "it is not as long as the tokens": ("has_label", lambda x: x[:-1]),
    "no token has a label": ("has_label", np.zeros_like),
    "a picture has labels": ("has_label", np.ones_like),
    "a picture has no size": ("grids", lambda x: x * [1, 1, 0, 1]),
    "the pieces are not as many as its pictures need": ("piece_bytes", lambda x: np.append(x, 0)),
    "they do not add up to the pictures' bytes": ("pictures", lambda x: x[:-1]),
    "a piece is empty or too large": ("pictures", np.zeros_like),
}


class Faulty(Chat):
    def load(self, item, job):
        for row, (name, spoil) in zip(super().load(item, job), FAULTS.values(), strict=True):
            row.values[name] = spoil(row.values[name])
            yield row


def test_verify_finds_each_broken_rule(saved, tmp_path):
    chats, settings = write(tmp_path, [CHATS[2]] * len(FAULTS)), {"processor": str(saved("qwen2_vl"))}
    build(chats, tmp_path / "out", recipe=Faulty, settings=settings, workers=0)
    ds, problems = shardkit.open(tmp_path / "out"), shardkit.verify(tmp_path / "out", recipe=Faulty).problems
    found = {problem.fault: problem.rows for problem in problems}
    assert found.keys() == FAULTS.keys()
    assert all(row in found[fault] for row, fault in zip(in_order(ds), FAULTS, strict=True))
