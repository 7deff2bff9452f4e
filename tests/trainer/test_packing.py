"""The loss of a packed row is that of its documents, each given to the model alone."""

import itertools

import numpy as np
import pytest
import torch
import transformers
from torch.nn.functional import cross_entropy

from shardkit import Loader, UsageError
from shardkit.readers.torch import batches
from shardkit.readers.transformers import Trainer
from tests.support.objectives import CLS, FIRST_SENTINEL, FIRST_WORD, MASK, PAD, SEP, TOKENS, numbered
from tests.trainer.models import tiny
from tests.trainer.runs import arguments
from tests.trainer.test_keys import both

CORPUS = "\n".join(numbered([3, 1, 40, 2, 2, 1, 9, 14, 1, 5]))
SOME = {"views": 1, "seq_length": 16, "full_sentences": True}
IS_VERSION_4 = transformers.__version__.startswith("4.")


@pytest.fixture(scope="module")
def packed(make):
    rates = {"lm": {}, "mlm": {"mask_rate": 0.4}, "t5": {"mask_rate": 0.4}}
    return {recipe: make(recipe, CORPUS, **SOME, **rate) for recipe, rate in rates.items()}


def places(built):
    """The row and the columns of each document."""
    for row, ids in enumerate(built["doc_ids"]):
        for number in range(1, ids.max() + 1):
            yield row, ids == number


def t5_documents(built):
    """Each document's source and target, from the original's. These have one run of sentinels for the whole row."""
    for row, columns in places(built):
        target = built["tgt_out"][row][built["loss_mask"][row]].tolist()
        source, labels, sentinel = [], [], FIRST_SENTINEL
        for token in built["src"][row][columns].tolist():
            if FIRST_SENTINEL <= token < FIRST_WORD:
                labels += [sentinel, *target[target.index(token) + 1 : target.index(token + 1)]]
                token, sentinel = sentinel, sentinel + 1
            source.append(token)
        if labels:
            yield source, [*labels, sentinel, SEP]


@torch.no_grad()
def loss_alone(model, built):
    if built.ds.recipe == "t5":
        pairs = [(torch.tensor([source]), torch.tensor([labels])) for source, labels in t5_documents(built)]
        scored = [(model(input_ids=source, labels=labels).logits[0], labels[0]) for source, labels in pairs]
    else:
        scored = []
        for row, columns in places(built):
            ids, targets, counted = (torch.from_numpy(built[key][row][columns]) for key in ("src", "tgt", "loss_mask"))
            scored.append((model(input_ids=ids[None]).logits[0][counted], targets[counted]))
    return cross_entropy(*map(torch.cat, zip(*scored, strict=True))).item()


def evaluated(model, built, folder, **options):
    args = arguments(folder, per_device_eval_batch_size=len(built.ds))
    return Trainer(model, args, finish_options=options).evaluate(built.ds)["eval_loss"]


@pytest.mark.parametrize(
    ("recipe", "names", "options"),
    [
        ("lm", ["LlamaForCausalLM", "GPT2LMHeadModel", "MistralForCausalLM"], {}),
        ("lm", ["LlamaForCausalLM", "GPT2LMHeadModel"], {"packing": "mask"}),
        ("lm", ["LlamaForCausalLM"], {"shift_labels": True}),
        ("mlm", ["BertForMaskedLM"], {}),
        ("t5", ["T5ForConditionalGeneration"], {"decoder_start_token_id": MASK}),
    ],
)
@torch.no_grad()
def test_the_batch_can_go_straight_to_the_model(packed, recipe, names, options):
    built = packed[recipe]
    (_, batch), joined = both(built, **options), built.ds.finish(built.stored, keys="transformers", packing="joined")
    assert built["doc_ids"].max() > 2 and not built["doc_ids"].all()
    assert all((mask == 0).any(-1).all() for key, mask in batch.items() if "mask" in key)
    for name, attention in itertools.product(names, ["eager", "sdpa"]):
        model = tiny(name, attn_implementation=attention, decoder_start_token_id=MASK)
        expected = pytest.approx(loss_alone(model, built), rel=1e-5)
        assert model(**batch).loss.item() == expected
        together = {key: torch.from_numpy(joined[key]) for key in ("input_ids", "attention_mask", "labels")}
        assert model(**together).loss.item() != expected


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@torch.no_grad()
def test_the_mask_has_the_type_of_a_model_of_16_bits(packed, dtype, tmp_path):
    built, model = packed["lm"], tiny("LlamaForCausalLM", attn_implementation="eager").to(dtype)
    stored = {key: torch.from_numpy(x) for key, x in built.stored.items()}
    batch = built.ds.finish(stored, dtype, keys="transformers", packing="mask")
    from_trainer = next(iter(Trainer(model, arguments(tmp_path)).get_test_dataloader(built.ds)))
    assert batch["attention_mask"].dtype == from_trainer["attention_mask"].dtype == dtype
    assert model(**batch).loss.item() == pytest.approx(loss_alone(model, built), rel=0.01)


def test_t5_has_room_for_targets_that_are_longer_than_their_documents(make):
    built = make("t5", "\n".join(numbered([1, 1, 3, 1, 2] * 4)), **SOME | {"views": 3}, mask_rate=0.5)
    batch, pairs = built.ds.finish(built.stored, keys="transformers"), list(t5_documents(built))
    assert (batch["labels"][:, 16:] != -100).any()
    assert batch["labels"][batch["labels"] != -100].tolist() == [token for _, labels in pairs for token in labels]
    assert (batch["decoder_input_ids"] == CLS).sum() == len(pairs)


def test_positions_start_where_the_model_of_the_tokenizer_starts_them(make, tmp_path):
    vocabulary = make.file("vocab.txt", "\n".join([TOKENS[1], TOKENS[PAD], *TOKENS[2:]]))
    built = make("mlm", CORPUS, **SOME, tokenizer=vocabulary)
    model = tiny("RobertaForMaskedLM", pad_token_id=1)
    assert evaluated(model, built, tmp_path) == pytest.approx(loss_alone(model, built), rel=1e-5)
    for options, first in [({}, 2), ({"first_position": 0}, 0)]:
        found = built.ds.finish(built.stored, keys="transformers", **options)["position_ids"]
        np.testing.assert_array_equal(found, built["positions"] + first)


@pytest.mark.parametrize(
    ("recipe", "name"),
    [
        ("lm", "LlamaForCausalLM"),
        ("lm", "MistralForCausalLM"),  # whose window of attention a mask would undo
        ("mlm", "BertForMaskedLM"),
        ("mlm", "RobertaForMaskedLM"),  # with a tokenizer that is not RoBERTa's
        *([] if IS_VERSION_4 else [("t5", "T5ForConditionalGeneration")]),
    ],
)
def test_the_trainer_keeps_documents_apart(packed, tmp_path, recipe, name):
    model = tiny(name)
    expected = loss_alone(model, packed[recipe])
    assert evaluated(model, packed[recipe], tmp_path) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("fullgraph", [None, False, True])
def test_flash_attention_gets_no_empty_sequences(packed, fullgraph):
    """It launches at most 65,535, and each takes memory."""
    torch.compiler.reset()
    ds = packed["lm"].ds
    finish = ds.finish if fullgraph is None else torch.compile(ds.finish, fullgraph=fullgraph, backend="aot_eager")
    for stored in itertools.islice(batches(Loader(ds, 2)), 3):
        batch = finish(stored, keys="transformers", cu_seq_lens=True)
        runs = [len(list(run)) for row in batch["segment_ids"].tolist() for _, run in itertools.groupby(row)]
        assert batch["cu_seq_lens_q"].tolist() == [0, *itertools.accumulate(runs)]


def test_flash_attention_is_given_the_edges_of_the_documents(packed, tmp_path):
    built, model = packed["lm"], tiny("LlamaForCausalLM")
    trainer = Trainer(model, arguments(tmp_path))
    model.config._attn_implementation = "flash_attention_2"
    inputs = next(iter(trainer.get_test_dataloader(built.ds)))
    assert "attention_mask" not in inputs and inputs["use_cache"] is False
    edges = inputs["cu_seq_lens_q"]
    pieces = inputs["input_ids"].flatten().split(edges.diff().tolist())
    assert torch.equal(inputs["cu_seq_lens_k"], inputs["cu_seq_lens_q"])
    assert len(pieces) > 6 and all(CLS not in piece[1:] and SEP not in piece[:-1] for piece in pieces)
    assert all(piece[-1] == SEP or end % 17 == 0 for piece, end in zip(pieces, edges[1:], strict=True))


@pytest.mark.parametrize(
    ("recipe", "name"),
    [("lm", "MambaForCausalLM"), ("mlm", "ConvBertForMaskedLM"), ("t5", "BartForConditionalGeneration")],
)
def test_a_model_that_would_mix_the_documents_is_refused(packed, tmp_path, recipe, name):
    with pytest.raises(UsageError, match=r"cannot keep them apart.*'joined'"):
        evaluated(tiny(name), packed[recipe], tmp_path)
    assert evaluated(tiny(name), packed[recipe], tmp_path, packing="joined") > 0
