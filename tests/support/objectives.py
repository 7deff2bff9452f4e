"""A vocabulary in which each letter is a token, so that batches can be read as text, and builds that use it."""

import itertools
import string

import numpy as np

import shardkit
from shardkit.builders import build

# How the special tokens are written in expected values: padding, unknown, CLS, SEP and MASK.
SIGNS = "_?<>*"
SENTINELS = 30
TOKENS = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"),
    *string.ascii_lowercase,
    *(f"<extra_id_{n}>" for n in range(SENTINELS)),
    *(f"##{letter}" for letter in string.ascii_lowercase),
    *(f"w{n}" for n in range(2000)),
]
PAD, UNK, CLS, SEP, MASK = range(5)
FIRST_SENTINEL, FIRST_WORD = TOKENS.index("<extra_id_0>"), TOKENS.index("w0")


def spelt(ids):
    """Rows of ids as strings with a character for each token."""
    return ["".join((SIGNS + string.ascii_lowercase)[i] for i in row) for row in np.asarray(ids).tolist()]


def digits(values):
    return ["".join(str(int(value)) for value in row) for row in values]


def numbered(lengths, start=0):
    """Sentences of these lengths in which the words count up, so that a token tells where it came from."""
    numbers = itertools.count(start)
    return [" ".join(f"w{next(numbers)}" for _ in range(length)) for length in lengths]


def every_view(ds):
    """All views of all rows as one stored batch, in the order of rows and then views."""
    stored = next(iter(shardkit.Loader(ds, batch_size=len(ds) * ds.views, shuffle=False, epochs=ds.views)))
    order = np.lexsort([stored["view"], stored["row"]])
    return {key: values[order] for key, values in stored.items()}


class Built:
    def __init__(self, path, summary):
        self.path, self.summary, self.ds = path, summary, shardkit.open(path)
        self.stored = every_view(self.ds)
        self.batch = self.ds.finish(self.stored)

    def __getitem__(self, key):
        return self.batch[key]


class Builder:
    """Builds in a folder. A str is the text of a corpus; a path, or a list of them, is used as it is."""

    def __init__(self, folder):
        self.folder, self._numbers = folder, itertools.count()
        self.vocabulary = folder / "vocabulary" / "vocab.txt"
        self.vocabulary.parent.mkdir()
        self.vocabulary.write_text("\n".join(TOKENS) + "\n")

    def file(self, name, text):
        (self.folder / name).write_text(text, encoding="utf-8")
        return self.folder / name

    def __call__(self, recipe, inputs, *, views=None, options=None, **settings):
        if isinstance(inputs, str):
            inputs = self.file("corpus.txt", inputs)
        if recipe not in ("vit", "beit"):
            settings = {"tokenizer": self.vocabulary, **settings}
        settings = {key: str(value) if hasattr(value, "exists") else value for key, value in settings.items()}
        out = self.folder / f"out{next(self._numbers)}"
        paths = [str(path) for path in (inputs if isinstance(inputs, list) else [inputs])]
        summary = build(
            paths,
            out,
            recipe=recipe,
            settings=settings,
            views=views,
            **{"workers": 0, "strict": True, **(options or {})},
        )
        return Built(out, summary)
