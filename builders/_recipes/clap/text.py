"""A clip's captions and labels, and captions as the token ids of CLAP's four text models."""

import csv
import html
import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from shardkit import UsageError
from shardkit.builders import File, Input, InputError, Job
from shardkit.builders._recipes._labels import MAX_CLASSES
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.clap.settings import ClapSettings, TextModel
from shardkit.builders.text import Tokenizer, class_name, parse_json, read_text, texts_in

MAX_CAPTIONS = 10_000
_NOT_CLASSES = "not a list of classes"
# A text model reads a few hundred characters, so more is not worth tokenizing.
_CHARACTERS_PER_TOKEN = 100
TOKENIZERS = {
    "roberta": "FacebookAI/roberta-base",
    "bert": "google-bert/bert-base-uncased",
    "bart": "facebook/bart-base",
    "transformer": "openai/clip-vit-base-patch32",
}
# For each text_augment_selection, the list that it draws from. If that is empty, the first is used.
POOLS = {"none": "text", "all": "text_augment_all", "augment_only": "text_augment_t5"}


def captions_of(item: Input, labels: Sequence[str], settings: ClapSettings, job: Job) -> list[list[str]]:
    """The captions in each of POOLS."""
    if not (item.texts or labels):
        advice = (
            "give a .json or .txt file of the same name, build from an input table with a text or label column, "
            "or pass --set label_from_folder=true"
        )
        raise InputError(item.name, "no caption or label", advice)
    plain = item.texts or from_labels(labels, settings)
    pools = [plain, *(texts_in(item.cells.get(column), item.name) for column in list(POOLS.values())[1:])]
    if max(map(len, pools)) > MAX_CAPTIONS:
        raise InputError(item.name, "too many captions", f"the limit is {MAX_CAPTIONS:,}")
    job.count(f"texts from {item.text_source or 'labels'}")
    job.count(f"labels from {item.label_source or 'tags'}", bool(labels))
    return list(map(list, pools))


def from_labels(labels: Sequence[str], settings: ClapSettings) -> list[str]:
    """The captions of a clip that has only labels."""
    return [settings.caption_template.replace("{}", ", ".join(labels))]


def labels_of(item: Input) -> list[str]:
    """LAION's `tag` is mostly free text, so it is no label of the input's and makes no class. It may name one."""
    tags = () if item.labels else texts_in(item.cells.get("tag"), item.name)
    return list(item.labels) or [name for tag in tags for part in tag.split(";") if (name := class_name(part))]


def read_classes(path: str, encoding: str | None) -> dict[str, int]:
    """Each class's position, from a JSON mapping or list, a table like AudioSet's, or one name a line."""
    suffix = Path(path).suffix.lower()
    if not Path(path).is_file() or suffix in (".pkl", ".pickle", ".npy", ".npz"):
        raise UsageError(f"class_label_path is {path!r}, but must be a JSON, CSV or text file")
    text = read_text(File(path, path, Path(path).stat().st_size), encoding).strip()
    listed: Any
    if suffix == ".json" or re.match(r'[{\[]\s*"', text):  # the original keeps JSON in .txt files too
        listed = parse_json(text, path)
    elif suffix in (".csv", ".tsv"):
        listed = _class_table(text, path)
    else:
        listed = [line.strip() for line in text.split("\n") if line.strip()]
    if not listed or not isinstance(listed, dict | list):
        raise InputError(path, _NOT_CLASSES, "it names none")
    pairs = listed.items() if isinstance(listed, dict) else ((name, index) for index, name in enumerate(listed))
    classes = {}
    for name, index in pairs:
        whole = re.fullmatch(r"([0-9]{1,9})(\.0+)?", str(index).strip())
        if not whole or int(whole[1]) >= MAX_CLASSES:
            raise InputError(path, _NOT_CLASSES, f"{name!r:.40} is at {index!r:.20}, not at 0 to {MAX_CLASSES - 1:,}")
        classes[class_name(name)] = int(whole[1])
    return classes


def _class_table(text: str, path: str) -> dict[str, str]:
    """Every other cell of a row names its class, so that AudioSet's labels match by id and by display name."""
    for separator in ",;\t|":
        try:
            table = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
            rows = [[cell.strip() for cell in row] for row in table]
        except csv.Error as error:
            raise InputError(path, _NOT_CLASSES, str(error)) from None
        for number, header in enumerate(rows):
            if len(header) > 1 and "index" in (names := [cell.lower() for cell in header]):
                at = names.index("index")
                body = (row + [""] * at for row in rows[number + 1 :] if row != header)
                return {name: row[at] for row in body for i, name in enumerate(row) if name and i != at}
    raise InputError(path, _NOT_CLASSES, "a table needs a column `index`, and names in the others")


def guess_tmodel(tokenizer: Tokenizer) -> TextModel:
    marks = {tokenizer.token(token) for token in tokenizer.encode([""], add_special_tokens=True)[0]}
    if marks & {"<|startoftext|>", "<start_of_text>"}:
        return "transformer"
    return "bert" if "[CLS]" in marks else "roberta"


def tokenize(texts: Sequence[str], tokenizer: Tokenizer, settings: ClapSettings, job: Job) -> tuple[Array, Array]:
    """Padded ids [texts, context_length], and the lengths before any was cut."""
    width, is_clip = settings.context_length, settings.tmodel == "transformer"
    texts = [text[: width * _CHARACTERS_PER_TOKEN] for text in texts]
    if is_clip:
        import ftfy

        texts = [" ".join(html.unescape(html.unescape(ftfy.fix_text(text))).split()).lower() for text in texts]
    marks, *encoded = tokenizer.encode(["", *texts], add_special_tokens=True, job=job)
    pad = 0 if is_clip else tokenizer.pad_id or 0
    ids = np.full((len(texts), width), pad)
    for row, tokens in zip(ids, encoded, strict=True):
        row[: len(tokens)] = tokens[:width]
        # CLIP's own tokenizer cuts the end mark off a long text, while the others keep it.
        if len(tokens) > width and not is_clip and marks[-1:] == tokens[-1:]:
            row[-1] = tokens[-1]
    return ids, np.array(list(map(len, encoded)))
