"""A model's own loss on `keys="transformers"` is the cross-entropy that the original keys give by hand."""

import numpy as np
import pytest
import torch
from torch.nn.functional import cross_entropy

from shardkit import UsageError
from tests.support.objectives import CLS, MASK, PAD, numbered, spelt
from tests.trainer.models import image_table, sound_table, tiny

L = 16
LINES = numbered([3, 40, 15, 9, 14, 1])
DOCUMENTS = "\n".join(LINES)
SENTENCES = "\n\n".join("\n".join(numbered([3, 5, 2, 4, 6, 3], 100 * n)) for n in range(3))
PAIRS = "\n".join(f"{a}\t{b}" for a, b in zip(numbered([3, 8, 1, 5]), numbered([2, 30, 7, 4], 100), strict=True))
LABELLED = "0\ta b c\n2\td e\tf g h\n1\t" + LINES[1]
CORPORA = {
    **dict.fromkeys(["mlm", "lm", "t5", "bilm"], DOCUMENTS),
    **dict.fromkeys(["bert", "albert", "gsg", "bart"], SENTENCES),
    **dict.fromkeys(["mt", "prefixlm"], PAIRS),
    **dict.fromkeys(["cls", "cls_mlm"], LABELLED),
}


@pytest.fixture(autouse=True)
def no_gradients():
    with torch.no_grad():
        yield


def text(make, recipe, **settings):
    settings |= {"tgt_seq_length": 12} if recipe in ("mt", "gsg") else {}
    return make(recipe, CORPORA[recipe], views=1, seq_length=L, **settings)


def both(built, **options):
    """The original batch, and that for transformers, which is also compiled by torch and by JAX."""
    import jax

    arrays = {key: value for key, value in built.stored.items() if key not in ("row", "view", "valid")}
    stored = {key: torch.from_numpy(value.copy()) for key, value in arrays.items()}
    batch = built.ds.finish(stored, keys="transformers", **options)
    torch.compiler.reset()
    compiled = torch.compile(built.ds.finish, fullgraph=True, backend="eager")(stored, keys="transformers", **options)
    jitted = jax.jit(lambda arrays: built.ds.finish(arrays, keys="transformers", **options))(arrays)
    for other in (compiled, jitted, built.ds.finish(arrays, keys="transformers", **options)):
        assert other.keys() == batch.keys() - ({"use_cache"} if other is jitted else set())
        for key, value in other.items():
            np.testing.assert_allclose(np.asarray(value), batch[key], rtol=0, atol=1e-5, err_msg=key)
    return built.ds.finish(stored), batch


def by_hand(logits, targets, counted):
    return cross_entropy(logits[counted], targets[counted])


def two_segments(model, original):
    seg = original["seg"]
    return model(input_ids=original["src"], attention_mask=seg.sign(), token_type_ids=(seg - 1).clamp(min=0))


@pytest.mark.parametrize(("recipe", "name"), [("bert", "BertForPreTraining"), ("albert", "AlbertForPreTraining")])
def test_sentence_pairs(make, recipe, name):
    (original, batch), model = both(text(make, recipe)), tiny(name)
    tokens, rows = two_segments(model, original)[:2]
    expected = by_hand(tokens, original["tgt_mlm"], original["loss_mask"]) + cross_entropy(rows, original["is_next"])
    torch.testing.assert_close(model(**batch).loss, expected)


def test_masked_tokens(make):
    (original, batch), model = both(text(make, "mlm", full_sentences=True), packing="joined"), tiny("BertForMaskedLM")
    logits = model(input_ids=original["src"], attention_mask=original["seg"]).logits
    torch.testing.assert_close(model(**batch).loss, by_hand(logits, original["tgt"], original["loss_mask"]))


@pytest.mark.parametrize(
    ("recipe", "settings", "name", "shift_labels"),
    [
        ("lm", {}, "GPT2LMHeadModel", False),
        ("lm", {"pad_token": "[SEP]"}, "GPT2LMHeadModel", True),  # as in GPT-2, where the padding is also a target
        ("lm", {}, "LlamaForCausalLM", False),
        ("prefixlm", {}, "LlamaForCausalLM", False),
        ("prefixlm", {}, "LlamaForCausalLM", True),
    ],
)
def test_next_tokens(make, recipe, settings, name, shift_labels):
    (original, batch), model = both(text(make, recipe, **settings), shift_labels=shift_labels), tiny(name)
    assert original["loss_mask"][:, -1].any() and not original["loss_mask"][:, -1].all()
    assert batch["input_ids"].shape[1] == (L if shift_labels else L + 1)
    assert (batch.get("shift_labels", batch["labels"]) != -100).sum() == original["loss_mask"].sum()
    logits = model(input_ids=original["src"], attention_mask=original["seg"].sign()).logits
    torch.testing.assert_close(model(**batch).loss, by_hand(logits, original["tgt"], original["loss_mask"]))


@pytest.mark.parametrize(("recipe", "family"), [("mt", "Bart"), ("t5", "T5"), ("gsg", "Pegasus"), ("bart", "Bart")])
def test_encoders_with_decoders(make, recipe, family):
    built = text(make, recipe, **({"span_masking": True, "mask_rate": 0.4} if recipe == "t5" else {}))
    (original, batch), model = both(built), tiny(f"{family}ForConditionalGeneration")
    real = original["src"] != PAD
    assert (original["seg"] != real).any() == (recipe == "t5")
    logits = model(input_ids=original["src"], attention_mask=real.long(), decoder_input_ids=original["tgt_in"]).logits
    torch.testing.assert_close(model(**batch).loss, by_hand(logits, original["tgt_out"], original["loss_mask"]))


def test_the_decoder_can_start_as_the_model_would_start_it(make):
    built, model = text(make, "mt"), tiny("BartForConditionalGeneration", decoder_start_token_id=MASK)
    original, batch = both(built, decoder_start_token_id=MASK)
    own, counted = model.prepare_decoder_input_ids_from_labels(batch["labels"]), original["loss_mask"]
    assert torch.equal(batch["decoder_input_ids"][counted], own[counted]) and (original["tgt_in"][:, 0] == CLS).all()


def test_classes(make):
    (original, batch), model = both(text(make, "cls")), tiny("BertForSequenceClassification", num_labels=3)
    expected = cross_entropy(two_segments(model, original).logits, original["tgt"])
    torch.testing.assert_close(model(**batch).loss, expected)


def test_classes_with_masked_tokens(make):
    (original, batch), model = both(text(make, "cls_mlm")), tiny("BertForMaskedLM")
    assert sorted(batch["class_labels"].tolist()) == [0, 1, 2]
    assert torch.equal(batch.pop("class_labels"), original["tgt_cls"])
    expected = by_hand(two_segments(model, original).logits, original["tgt_mlm"], original["loss_mask"])
    torch.testing.assert_close(model(**batch).loss, expected)


def images(make, recipe, **settings):
    table = image_table(make, "label", "text", "codes")
    return make(recipe, table, image_height=32, image_width=32, pixels="exact", **settings)


def test_images_with_classes(make):
    (original, batch), model = both(images(make, "vit")), tiny("ViTForImageClassification", num_labels=3)
    torch.testing.assert_close(model(**batch).loss, cross_entropy(model(original["src"]).logits, original["tgt"]))


def test_images_with_captions(make):
    (original, batch), model = both(images(make, "clip", seq_length=L)), tiny("CLIPModel")
    logits = model(original["src_text"], original["src_image"], original["seg_text"]).logits_per_text
    expected = (cross_entropy(logits, torch.arange(3)) + cross_entropy(logits.T, torch.arange(3))) / 2
    torch.testing.assert_close(model(**batch, return_loss=True).loss, expected)


def test_speech(make):
    original, batch = both(make("s2t", sound_table(make), seq_length=L, max_audio_frames=64))
    model, audio = tiny("Speech2TextForConditionalGeneration"), original["src_audio"]
    logits = model(audio, audio.any(2).long(), decoder_input_ids=original["tgt_in"]).logits
    torch.testing.assert_close(model(**batch).loss, by_hand(logits, original["tgt_out"], original["loss_mask"]))


def test_the_example_of_the_docs(make):
    built = make("lm", "a b c", seq_length=5)
    batch = built.ds.finish(built.stored, keys="transformers")
    assert [spelt(built["src"]), spelt(built["tgt"]), spelt(batch["input_ids"])] == [["<abc>"], ["abc>_"], ["<abc>_"]]
    assert batch["labels"].tolist() == [[-100, *built["tgt"][0, :4], -100]]


def test_objectives_that_no_model_takes_are_refused(make):
    for built, instead in [(text(make, "bilm"), "lm or mlm"), *((images(make, r), "image") for r in ("vilt", "beit"))]:
        with pytest.raises(UsageError, match=f"batches of {built.ds.recipe}.*--recipe {instead}"):
            built.ds.finish(built.stored, keys="transformers")


@pytest.mark.parametrize(
    ("recipe", "options", "message"),
    [
        ("mlm", {"keys": "hf"}, "use 'original' or 'transformers'"),
        ("lm", {"shift_labels": True}, "needs keys='transformers'"),
        ("lm", {"packing": "mask"}, "needs keys='transformers'"),
        ("t5", {"keys": "transformers", "packing": "positions"}, "use one of mask, joined"),
        ("mlm", {"keys": "transformers", "first_position": -1}, "a whole number from 0"),
        ("mt", {"decoder_start_token_id": 0}, "needs keys='transformers'"),
        ("mt", {"keys": "transformers", "decoder_start_token_id": "<s>"}, "give a token's id"),
        ("mlm", {"keys": "transformers", "shift_labels": True}, "unexpected keyword"),
    ],
)
def test_wrong_options_are_refused(make, recipe, options, message):
    built = text(make, recipe)
    with pytest.raises(UsageError, match=message):
        built.ds.finish(built.stored, **options)
