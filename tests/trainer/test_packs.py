"""Rows that the loader packs, and mixes per batch, as models and the Trainer get them."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

import shardkit
from shardkit import Field, Loader, UsageError
from shardkit.readers.torch import batches
from shardkit.readers.transformers import Trainer
from tests.support.objectives import numbered
from tests.trainer.models import image_table, tiny
from tests.trainer.runs import SAVING, Run, arguments

LENGTHS = [1, 9, 3, 14, 2, 2, 7, 20, 5, 1, 4, 11, 6]


@pytest.fixture(scope="module")
def text(make):
    lines, start = [], 0
    for length in LENGTHS:
        lines += numbered([length], start := start + 20)
    return make("lm", "\n".join(lines), seq_length=15).ds


def ids_of(ds, row):
    return torch.from_numpy(ds[row]["tokens"][: ds[row]["tokens_length"]].astype(np.int64))


@torch.no_grad()
def loss_alone(model, ds, rows):
    every = [ids_of(ds, row) for row in rows if ds[row]["tokens_length"] > 1]
    logits = [model(input_ids=ids[None, :-1]).logits[0] for ids in every]
    return cross_entropy(torch.cat(logits), torch.cat([ids[1:] for ids in every])).item()


@pytest.mark.parametrize(
    ("name", "changes", "options"),
    [
        ("LlamaForCausalLM", {"attn_implementation": "eager"}, {}),
        ("LlamaForCausalLM", {}, {"packing": "mask"}),
        ("MistralForCausalLM", {}, {"cu_seq_lens": True}),  # with a window of 3
        ("GPT2LMHeadModel", {"n_positions": 15}, {"shift_labels": True}),
    ],
)
@torch.no_grad()
def test_each_row_of_a_pack_is_alone_with_no_other_argument(text, name, changes, options):
    model = tiny(name, **changes)
    for stored in batches(Loader(text, 3, pack=32, epochs=1)):
        batch = text.finish(stored, **options)
        result = model(**batch)
        for pack, place in stored["valid"].nonzero().tolist():
            ids, own = ids_of(text, stored["row"][pack, place]), batch["segment_ids"][pack] == place + 1
            assert batch["input_ids"][pack, own].tolist() == ids.tolist()
            torch.testing.assert_close(
                result.logits[pack, own][:-1], model(ids[None, :-1]).logits[0], atol=1e-4, rtol=0
            )
        assert result.loss.item() == pytest.approx(loss_alone(model, text, stored["row"][stored["valid"]]), rel=1e-5)
    assert not stored["valid"][-1].any()  # filler was among them


@torch.no_grad()
def test_some_packs_of_a_numpy_batch_can_go_to_the_model(text):
    stored, model = next(iter(Loader(text, 3, pack=32))), tiny("MistralForCausalLM")
    batch = {key: torch.from_numpy(values[:2]) for key, values in text.finish(stored).items()}
    rows = stored["row"][:2][stored["valid"][:2]]
    assert model(**batch).loss.item() == pytest.approx(loss_alone(model, text, rows), rel=1e-5)


def test_a_device_gets_flash_attentions_lengths_unasked(text):
    stored = next(batches(Loader(text, 2, pack=32)))
    on_device = {key: value.to("meta") for key, value in stored.items()}
    assert "cu_seq_lens_q" in text.finish(on_device)
    assert "cu_seq_lens_q" not in text.finish(stored) | text.finish(on_device, cu_seq_lens=False)


def test_the_trainer_gives_flash_attention_the_lengths_of_the_rows(text, tmp_path):
    model, loader = tiny("LlamaForCausalLM"), Loader(text, 7, pack=32, epochs=1)
    trainer = Trainer(model, arguments(tmp_path))
    model.config._attn_implementation = "flash_attention_2"
    (inputs,), expected = trainer.get_eval_dataloader(loader), []
    for rows in loader.rows_at(0)["row"][: len(inputs["input_ids"])]:
        lengths = [len(ids_of(text, row)) for row in rows if row >= 0]
        expected += [*lengths, 32 - sum(lengths)]
    assert inputs["cu_seq_lens_q"].diff().tolist() == [n for n in expected if n]


@pytest.mark.parametrize("name", ["LlamaForCausalLM", "MistralForCausalLM"])
def test_the_trainer_evaluates_packs(text, tmp_path, name):
    model, loader = tiny(name), Loader(text, 7, pack=32, epochs=1)
    assert len(loader) == 1
    found = Trainer(model, arguments(tmp_path)).evaluate(loader)["eval_loss"]
    assert found == pytest.approx(loss_alone(model, text, range(len(text))), rel=1e-5)


def test_the_trainer_learns_the_same_from_packs_and_resumes(text, tmp_path):
    def packs():
        return Loader(text, 4, pack=32)

    assert len(Loader(text, 4, pack=32, epochs=1)) == 1  # so each step has every row
    steps = {"max_steps": 3, "per_device_train_batch_size": 2, "gradient_accumulation_steps": 2}
    whole = Run(packs(), tmp_path / "whole", **steps, **SAVING)
    padded = Run(text, tmp_path / "padded", max_steps=3, per_device_train_batch_size=len(text))
    torch.testing.assert_close(whole.weights, padded.weights, atol=1e-4, rtol=0)
    resumed = Run(packs(), tmp_path / "resumed", tmp_path / "whole/checkpoint-1", **steps)
    assert resumed.seen == whole.seen[2:] and whole.seen[:2] != whole.seen[2:4]


def test_what_would_mix_the_rows_of_a_pack_is_refused(text, make, tmp_path):
    with shardkit.Writer(tmp_path / "d", fields=[Field("input_ids", "int64", (None,))]) as writer:
        writer.add({"input_ids": [1, 2]})
    for name, ds in ("MambaForCausalLM", text), ("BertForMaskedLM", shardkit.open(tmp_path / "d")):
        with pytest.raises(UsageError, match=r"cannot keep them apart.*Leave out the Loader's pack"):
            Trainer(tiny(name), arguments(tmp_path)).evaluate(Loader(ds, 2, pack=32, epochs=1))
    with pytest.raises(UsageError, match="no buckets, pack or fraction"):
        Trainer(tiny("LlamaForCausalLM"), arguments(tmp_path)).predict(
            Loader(text, 2, pack=32, epochs=1, shuffle=False)
        )
    with pytest.raises(UsageError, match="would let the rows of a pack see each other"):
        text.finish(next(iter(Loader(text, 2, pack=32))), keys="original")
    for recipe, settings in ("mlm", {}), ("lm", {"full_sentences": True}):
        with pytest.raises(UsageError, match="has no sequences to pack"):
            Loader(make(recipe, "a b c", **settings).ds, 2, pack=999)


class Both(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(())), []

    def forward(self, labels, input_ids=None, position_ids=None, pixel_values=None):
        self.seen.append((tuple(labels.shape), None if pixel_values is None else pixel_values.dtype))
        return {"loss": self.weight**2}


def test_the_trainer_finishes_each_batch_of_a_mix_as_its_dataset_does(text, make, tmp_path):
    pictures = make("image", image_table(make, "label"), size=8, tokenizer=None).ds
    mixed, model = shardkit.mix([text, pictures], [2, 1], per="batch"), Both()
    args = arguments(tmp_path, max_steps=3, per_device_train_batch_size=1, gradient_accumulation_steps=2)
    Trainer(model, args, None, Loader(mixed, [2, 6], pack=32), finish_options=[{}, {"dtype": "float16"}]).train()
    assert sorted(model.seen, key=str) == [((1, 32), None)] * 4 + [((3,), torch.float16)] * 2
