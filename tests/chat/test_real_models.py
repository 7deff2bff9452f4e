"""SmolVLM and SmolLM2 themselves. benchmarks/chat.py has the full size."""

import shutil

import pytest
import torch
from transformers import AutoModelForCausalLM, AutoModelForImageTextToText, AutoProcessor

import shardkit
from shardkit.readers.transformers import Trainer
from tests.support.chat import (
    WITH_PICTURES,
    WITHOUT_PICTURES,
    answers,
    built,
    exchange,
    in_order,
    processed,
    stacked,
    write,
)
from tests.trainer.runs import arguments

SMOLVLM, SMOLLM = "HuggingFaceTB/SmolVLM-256M-Instruct", "HuggingFaceTB/SmolLM2-135M-Instruct"
KITCHEN = "A man in an apron stands by an oven in a dark kitchen. Pots and pans hang on the wall behind a table."


def test_smolvlms_ids_and_tiles_at_its_own_size(shared, tmp_path):
    chats = [WITH_PICTURES[0], [*exchange("Is 12 in ", 2, "?", answer="5 cats"), *exchange("Sure?")]]
    ds = built(write(tmp_path, chats), tmp_path / "out", SMOLVLM)
    ours = ds.finish(stacked(ds, in_order(ds)))
    theirs = processed(AutoProcessor.from_pretrained(SMOLVLM), chats, tmp_path)
    assert ours["input_ids"][:, : theirs["input_ids"].shape[1]].tolist() == theirs["input_ids"].tolist()
    assert (ours["pixel_values"] - theirs["pixel_values"]).abs().mean() < 1 / 127
    assert answers(ds, in_order(ds)[1]) == [" 5 cats<end_of_utterance>", " It is a cat.<end_of_utterance>"]


@pytest.mark.parametrize("name", [SMOLVLM, SMOLLM])
def test_the_loss_is_the_processors_in_a_step_of_the_trainer(name, shared, tmp_path):
    has_pictures, chats = name == SMOLVLM, WITHOUT_PICTURES[::2]
    processor = AutoProcessor.from_pretrained(name)
    model = (AutoModelForImageTextToText if has_pictures else AutoModelForCausalLM).from_pretrained(
        name, dtype=torch.float32
    )
    if has_pictures:
        chats = [exchange(0, "What is in this picture?", answer=KITCHEN)]
        processor.image_processor.size = {"longest_edge": 512}
    table = write(tmp_path, chats)
    shutil.copy(shared / "corpus/images/000000397133.jpg", tmp_path / "0.png")
    ds = built(table, tmp_path / "out", name, longest_edge=512)
    theirs, ours = processed(processor, chats, tmp_path), ds.finish(stacked(ds, in_order(ds)))
    width = theirs["input_ids"].shape[1]
    assert ours["input_ids"][:, :width].tolist() == theirs["input_ids"].tolist()
    with torch.no_grad():
        wanted = model(**theirs, labels=ours["labels"][:, :width].contiguous()).loss.item()
    layer = model.requires_grad_(False).get_decoder().layers[-1].requires_grad_(True)
    before = layer.mlp.up_proj.weight.clone()
    args = arguments(tmp_path, max_steps=1, per_device_train_batch_size=1)
    loss = Trainer(model, args, train_dataset=shardkit.Loader(ds, 1, pack=128)).train().training_loss
    assert loss == pytest.approx(wanted, rel=0.01) and not torch.equal(layer.mlp.up_proj.weight, before)
