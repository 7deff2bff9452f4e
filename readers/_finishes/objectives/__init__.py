"""The batches of TencentPretrain's 18 objectives, under the names that its loaders give them."""

from shardkit.readers._finishes.objectives import media, text

FINISHES = {
    "bert": text.bert,
    "albert": text.albert,
    "mlm": text.mlm,
    "lm": text.lm,
    "bilm": text.bilm,
    "mt": text.mt,
    "t5": text.t5,
    "gsg": text.mt,
    "bart": text.bart,
    "cls": text.cls,
    "prefixlm": text.prefixlm,
    "cls_mlm": text.cls_mlm,
    "vit": media.vit,
    "vilt": media.vilt,
    "clip": media.clip,
    "beit": media.beit,
    "dalle": media.dalle,
    "s2t": media.s2t,
}
