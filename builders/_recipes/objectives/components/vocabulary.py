"""A tokenizer, and which of its tokens have the special roles."""

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property, lru_cache

from shardkit import UsageError
from shardkit.builders import Job
from shardkit.builders._recipes.objectives.components.runs import Runs
from shardkit.builders._recipes.objectives.settings import TextSettings
from shardkit.builders.text import Tokenizer, make_tokenizer

# The spellings of each role, best first: BERT's, then RoBERTa's, T5's and those of common decoders.
_SPELLINGS = {
    "pad": ("[PAD]", "<pad>", "<|pad|>"),
    "cls": ("[CLS]", "<s>", "<|startoftext|>", "<|begin_of_text|>", "<bos>"),
    "sep": ("[SEP]", "</s>", "<|end_of_text|>", "<eos>", "<|endoftext|>"),
    "mask": ("[MASK]", "<mask>"),
}
# T5 starts its decoder with <pad> and hides text behind sentinels; GPT-2 has one token for everything.
_STAND_INS = {
    "pad": ("<|endoftext|>", "<|end_of_text|>", "</s>"),
    "cls": ("<|endoftext|>", "<pad>"),
    "sep": (),
    "mask": ("<extra_id_0>",),
}
_TRAINED_SENTINELS = 100  # as many as T5 has, which leaves room for `shardkit views` to raise the mask rate
parsed_tokenizer = lru_cache(maxsize=2)(Tokenizer)  # a build makes its recipe several times, and parsing is slow


def _sentinel(number: int) -> str:
    return f"<extra_id_{number}>"


class Vocabulary:
    def __init__(self, tokenizer: Tokenizer, settings: TextSettings) -> None:
        self.tokenizer, self._settings = tokenizer, settings
        self.size = self.tokenizer.vocab_size

    def encode(self, texts: Sequence[str], job: Job) -> Runs:
        return Runs.adjacent(*self.tokenizer.encode_flat(texts, job=job))

    def spellings(self, role: str) -> tuple[str, ...]:
        named: str | None = getattr(self._settings, f"{role}_token")
        return _SPELLINGS[role] if named is None else (named,)

    def find(self, tokens: Iterable[str]) -> int | None:
        return next((found for found in map(self.tokenizer.token_id, tokens) if found is not None), None)

    def special(self, role: str) -> int:
        spellings = self.spellings(role)
        found = self.find(spellings + (_STAND_INS[role] if spellings is _SPELLINGS[role] else ()))
        if found is None:
            raise UsageError(
                f"the tokenizer has no {role} token (looked for {', '.join(spellings)}); "
                f"name one of its tokens with --set {role}_token=TOKEN, or use --set add_special_tokens=true"
            )
        return found

    @cached_property
    def pad(self) -> int:
        return self.special("pad")

    @cached_property
    def cls(self) -> int:
        return self.special("cls")

    @cached_property
    def sep(self) -> int:
        return self.special("sep")

    @cached_property
    def mask(self) -> int:
        return self.special("mask")

    def sentinels(self, count: int) -> list[int]:
        """The ids of <extra_id_0> onwards, which rise in some tokenizers and fall in others."""
        ids = [self.tokenizer.token_id(_sentinel(number)) for number in range(count)]
        if None in ids:
            other = "give one that has them" if ids[0] is None else "lower seq_length or mask_rate"
            raise UsageError(
                f"these settings can need {count} sentinels, but the tokenizer lacks {_sentinel(ids.index(None))}; "
                f"{other}, or build with --set add_special_tokens=true"
            )
        return [found for found in ids if found is not None]


def tokenizer_with_roles(
    spec: str | None,
    settings: TextSettings,
    job: Job,
    *,
    roles: Sequence[str],
    sentinels: int,
    sample: Callable[[], Iterable[str]],
) -> bytes:
    """Load a tokenizer or, without a `spec`, train one on the sample. It then has a token for each of the roles."""
    if spec is None:
        specials = [getattr(settings, f"{role}_token") or names[0] for role, names in _SPELLINGS.items()]
        if sentinels:
            specials += map(_sentinel, range(max(sentinels, _TRAINED_SENTINELS)))
        job.note("No --tokenizer was given, so a BPE tokenizer was trained on the inputs.")
        return make_tokenizer(
            None, sample(), special_tokens=list(dict.fromkeys(specials)), vocab_size=settings.vocab_size
        ).data

    vocabulary = Vocabulary(make_tokenizer(spec), settings)
    if settings.add_special_tokens:
        wanted = [vocabulary.spellings(role) for role in roles] + [(_sentinel(n),) for n in range(sentinels)]
        missing = list(dict.fromkeys(names[0] for names in wanted if vocabulary.find(names) is None))
        if missing:
            vocabulary = Vocabulary(vocabulary.tokenizer.with_added_tokens(missing, special=True), settings)
            job.note(f"Special tokens added to the tokenizer: {len(missing)}. It now has {vocabulary.size} ids.")
    for role in roles:
        if vocabulary.find(vocabulary.spellings(role)) is None:
            stand_in = vocabulary.tokenizer.token(vocabulary.special(role))
            job.note(f"The tokenizer has no {role} token, so {stand_in} serves as one.")
    if vocabulary.pad != 0:
        job.note(f"Padding has id {vocabulary.pad}, so select the loss by loss_mask, not by target > 0.")
    return vocabulary.tokenizer.data
