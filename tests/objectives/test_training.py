"""Small, randomly initialised Hugging Face models take the batches, and learn."""

import itertools

import numpy as np

import shardkit
from tests.support.objectives import FIRST_SENTINEL, SENTINELS, TOKENS

SIZE = FIRST_SENTINEL + SENTINELS
DOCUMENTS = "\n\n".join("\n".join([" ".join(letter * 6)] * 6) for letter in "abcdefgh")


def losses(make, recipe, model, loss):
    import torch

    from shardkit.readers.torch import batches

    vocabulary = make.file("vocab.txt", "\n".join(TOKENS[:SIZE]))
    ds = make(recipe, DOCUMENTS, tokenizer=vocabulary, seq_length=16, views=100).ds
    optimiser, seen = torch.optim.Adam(model.parameters(), 5e-3), []
    for stored in itertools.islice(batches(shardkit.Loader(ds, batch_size=32), "cpu"), 100):
        batch = ds.finish(stored)
        value = loss(*ds.as_tuple(batch), ignored=~batch["loss_mask"])
        optimiser.zero_grad()
        value.backward()
        optimiser.step()
        seen.append(value.item())
    return seen[0], np.mean(seen[-10:])


def test_bert_learns(make):
    import torch
    from transformers import BertConfig, BertForPreTraining

    torch.manual_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model = BertForPreTraining(BertConfig(vocab_size=SIZE, type_vocab_size=3, **sizes))

    def loss(src, tgt_mlm, is_next, seg, ignored):
        labels = tgt_mlm.masked_fill(ignored, -100)
        return model(src, attention_mask=seg > 0, token_type_ids=seg, labels=labels, next_sentence_label=is_next).loss

    first, last = losses(make, "bert", model, loss)
    assert first > 4 and last < np.log(8)  # which it cannot reach without reading the context


def test_t5_learns(make):
    import torch
    from transformers import T5Config, T5ForConditionalGeneration

    torch.manual_seed(0)
    model = T5ForConditionalGeneration(
        T5Config(vocab_size=SIZE, d_model=32, d_kv=8, d_ff=32, num_layers=1, num_heads=2)
    )

    def loss(src, tgt_out, seg, tgt_in, tgt_seg, ignored):
        decoder = {"decoder_input_ids": tgt_in, "decoder_attention_mask": tgt_seg}
        return model(src, attention_mask=seg, labels=tgt_out.masked_fill(ignored, -100), **decoder).loss

    first, last = losses(make, "t5", model, loss)
    assert first > 3.5 and last < np.log(8) / 4  # the cost of guessing the one hidden letter among four targets
