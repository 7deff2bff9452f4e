"""From a SentencePiece model to a tokenizer.json with the same ids, except where two splits of a text score equally."""

import base64
import json
import re
from typing import Any

from shardkit._extras import require
from shardkit._failures import InputError
from shardkit.builders._features.tokenizer_json import Document, replacement, special_entry
from shardkit.builders._features.tokenizer_siglip import complete

_UNIGRAM, _BPE = 1, 2  # kinds of model
_NORMAL, _UNKNOWN, _CONTROL, _USER_DEFINED = 1, 2, 3, 4  # kinds of piece
_MARK = re.compile(r"<[^<>\s]+>|\[[^\[\]\s]+\]")
_PROBES, _MOST_DIFFERENT = 500, 0.02
_ADVICE = "convert it with transformers, or give a tokenizer.json"


def from_sentencepiece(name: str, data: bytes, config: Document) -> bytes:
    is_siglip = config.get("tokenizer_class") == "SiglipTokenizer"
    if str(config.get("processor_class")).startswith("Siglip") and not is_siglip:
        raise InputError(name, "unsupported SentencePiece model", f"SigLIP 2's gives other ids by itself; {_ADVICE}")
    model = require("sentencepiece.sentencepiece_model_pb2", "build").ModelProto()
    try:
        model.ParseFromString(data)
    except require("google.protobuf.message", "build").DecodeError:
        model.Clear()
    if not any(piece.type == _UNKNOWN for piece in model.pieces):
        raise InputError(name, "not a SentencePiece model", "give the .model file that spm_train wrote")
    if model.trainer_spec.model_type not in (_UNIGRAM, _BPE):
        raise InputError(name, "unsupported SentencePiece model", f"it is neither unigram nor BPE; {_ADVICE}")
    specials = [
        special_entry(index, piece.piece)
        for index, piece in enumerate(model.pieces)
        if piece.type in (_UNKNOWN, _CONTROL) or (piece.type == _USER_DEFINED and _MARK.fullmatch(piece.piece))
    ]
    steps = {"normalizer": _normalizer(model.normalizer_spec), "pre_tokenizer": _splitter(model), "decoder": _decoder()}
    document = {"version": "1.0", "added_tokens": specials, **steps, "model": _model(model)}
    _check(name, data, json.dumps(document).encode())
    if is_siglip:
        complete(document, bool(config.get("do_lower_case", True)))
    return json.dumps(document, ensure_ascii=False).encode()


def _check(name: str, data: bytes, converted: bytes) -> None:
    """A model may have options that a tokenizer.json lacks, so compare the two on texts made of its own pieces."""
    try:
        original = require("sentencepiece", "build").SentencePieceProcessor(model_proto=data)
    except RuntimeError as error:
        raise InputError(name, "not a SentencePiece model", f"{error!s:.100}") from None
    size = original.get_piece_size()
    texts = [original.decode([(7919 * probe + 104729 * i) % size for i in range(3)]) for probe in range(_PROBES)]
    texts = [text for text in texts if not _MARK.search(text)]
    ours = require("tokenizers", "build").Tokenizer.from_buffer(converted)
    different = [text for text in texts if ours.encode(text).ids != original.encode(text)]
    if len(different) > _MOST_DIFFERENT * len(texts):
        detail = f"its ids cannot be reproduced, as for {different[0]!r:.40}; {_ADVICE}"
        raise InputError(name, "unsupported SentencePiece model", detail)


def _normalizer(spec: Any) -> Document:
    steps: list[Document] = []
    if spec.precompiled_charsmap:
        steps.append(
            {"type": "Precompiled", "precompiled_charsmap": base64.b64encode(spec.precompiled_charsmap).decode()}
        )
    if spec.remove_extra_whitespaces:
        steps += [replacement(r"\A +| +\z", ""), replacement(" {2,}", " ")]
    if spec.add_dummy_prefix:
        steps.append({"type": "Prepend", "prepend": "▁"})
    return {"type": "Sequence", "normalizers": [*steps, replacement(" ", "▁")]}


def _splitter(model: Any) -> Document | None:
    """Where no piece spans two words, cutting between them changes no id, and is quicker."""
    if any("▁" in piece.piece[1:] for piece in model.pieces):
        return None
    return {"type": "Split", "pattern": {"String": "▁"}, "behavior": "MergedWithNext", "invert": False}


def _decoder() -> Document:
    strip = {"type": "Strip", "content": " ", "start": 1, "stop": 0}
    return {"type": "Sequence", "decoders": [replacement("▁", " "), {"type": "ByteFallback"}, {"type": "Fuse"}, strip]}


def _model(model: Any) -> Document:
    pieces, fallback = model.pieces, {"byte_fallback": model.trainer_spec.byte_fallback}
    unknown = next(index for index, piece in enumerate(pieces) if piece.type == _UNKNOWN)
    if model.trainer_spec.model_type == _UNIGRAM:
        return {"type": "Unigram", "unk_id": unknown, "vocab": [[p.piece, p.score] for p in pieces], **fallback}
    # SentencePiece lists no merges: it joins whichever two neighbours make the piece with the best score.
    scores = {piece.piece: piece.score for piece in pieces if piece.type == _NORMAL}
    merges = [
        [piece[:cut], piece[cut:]]
        for piece in sorted(scores, key=lambda piece: -scores[piece])
        for cut in range(1, len(piece))
        if piece[:cut] in scores and piece[cut:] in scores
    ]
    vocabulary = {piece.piece: index for index, piece in enumerate(pieces)}
    return {
        "type": "BPE",
        "vocab": vocabulary,
        "merges": merges,
        "unk_token": pieces[unknown].piece,
        "fuse_unk": True,
        **fallback,
    }
