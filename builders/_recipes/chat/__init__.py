"""`chat`: one row for each conversation, with the ids of a model's own processor, and its pictures stored once."""

import json
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from shardkit import UsageError
from shardkit.builders import Accepts, Field, Input, InputError, Job, Recipe, Row, narrowest, stable_hash
from shardkit.builders._recipes._texts import one_text
from shardkit.builders._recipes._types import Array
from shardkit.builders._recipes.chat import pictures
from shardkit.builders._recipes.chat.conversation import COLUMNS, TURNS, Unusable, conversation_in, without_nulls
from shardkit.builders._recipes.chat.families import all_families
from shardkit.builders._recipes.chat.families._family import Family, Grid
from shardkit.builders._recipes.chat.processor import DESCRIPTION, assets_of
from shardkit.builders._recipes.chat.settings import ChatSettings
from shardkit.builders._recipes.chat.tokens import TOO_LONG, Encoder
from shardkit.builders.text import Tokenizer, file_finder, read_records

_COLUMNAR = frozenset({".parquet", ".arrow"})
_NO_PICTURES = "conversations with pictures, which a plain tokenizer cannot take"
_FORMS = "chat reads records with messages, with conversations as in ShareGPT, or with texts as in The Cauldron"


class Chat(Recipe[ChatSettings]):
    """Conversations with or without pictures, for SmolVLM, Qwen2-VL, LLaVA and language models."""

    name, settings_type = "chat", ChatSettings
    accepts = Accepts(corpora=_COLUMNAR | {".json", ".jsonl", ".ndjson"}, by_part=True)

    @classmethod
    def prepare(
        cls, settings: ChatSettings, inputs: Iterable[Input], job: Job
    ) -> tuple[ChatSettings, dict[str, bytes]]:
        assets = assets_of(settings)
        if not cls(settings, assets).encoder.templates["default"].end:
            job.warn(
                "the chat template ends no answer with a special token, so the model will not learn to stop. "
                "Give one that does with --set template_path=FILE."
            )
        return settings, assets

    @cached_property
    def _description(self) -> dict[str, Any]:
        return dict(json.loads(self.assets[DESCRIPTION]))

    @cached_property
    def _tokenizer(self) -> Tokenizer:
        return Tokenizer(self.assets["tokenizer.json"])

    @cached_property
    def _family(self) -> Family | None:
        numbers = dict(self._description["pictures"] or {})
        return all_families()[numbers.pop("family")](**numbers) if numbers else None

    @cached_property
    def encoder(self) -> Encoder:
        return Encoder(self._tokenizer, self._description, self._family, self.settings.special_tokens)

    def fields(self) -> list[Field]:
        dtype, most = narrowest(0, self._tokenizer.vocab_size - 1), self._description["max_length"]
        return [
            Field("tokens", dtype, (None,), max_length=most, kind="tokens"),
            Field("has_label", bool, (None,), max_length=most),
            *(pictures.FIELDS if self._family else ()),
        ]

    def _records(self, item: Input, job: Job) -> Iterator[tuple[int, dict[str, Any]]]:
        found: set[str] = set()
        for position, record in read_records(item, job, self.settings.encoding, columns=COLUMNS):
            found.update(record)
            yield position, without_nulls(record) if item.file.suffix in _COLUMNAR else record
        if found and found.isdisjoint(TURNS):
            raise InputError(item.name, "has no conversations", f"it has {', '.join(sorted(found)):.200}; {_FORMS}")

    def load(self, item: Input, job: Job) -> Iterator[Row]:
        find, reasons = file_finder(item, self.settings.image_folder), set[str]()
        for position, record in self._records(item, job):
            try:
                yield self._row(record, {"source": item.file.name, "position": position}, find, job)
            except Unusable as error:
                job.drop(reason := str(error))
                if reason not in reasons:
                    reasons.add(reason)
                    job.note(f"The first of the {reason} is at {item.file.name}:{position}. {error.detail}".strip())

    def _row(self, record: Mapping[str, Any], origin: dict[str, Any], find: pictures.FindFile, job: Job) -> Row:
        conversation, family = conversation_in(record), self._family
        origin |= conversation.origin()
        group = f"conversation {stable_hash(origin['messages']):016x}"
        if family is None:
            if conversation.pictures:
                raise Unusable(_NO_PICTURES)
            return Row(self.encoder.encode(conversation, [], job), origin, group)
        names, grids, pieces, room = [], list[Grid](), list[Array](), self._description["max_length"]
        for cell in conversation.pictures:
            image, name = pictures.read_picture(cell, find, job)
            grid = family.grid(image.height, image.width)
            if (room := room - family.placeholder_count(grid)) < 0:
                raise Unusable(TOO_LONG)
            names.append(name)
            grids.append(grid)
            pieces += pictures.encoded(image, grid, family, self.settings.pixel_step)
            if len(grids) == 1:  # questions about one picture stay in one split
                group = f"picture {image.size} {crc32(image.tobytes())}"
        values = self.encoder.encode(conversation, grids, job) | {
            "pictures": np.concatenate([np.zeros(0, np.uint8), *pieces]),
            "piece_bytes": np.array(list(map(len, pieces)), np.int32),
            "grids": np.array(grids, np.int32).reshape(-1, 4),
        }
        return Row(values, origin | {"images": names}, group)

    def updatable(self) -> dict[str, list[str]]:
        """No update changes the grids, but it reads them."""
        fields = ["tokens", "has_label", *["grids"] * bool(self._family)]
        return dict.fromkeys(("messages", "conversations", "tools", "text"), fields)

    def update(self, row: Row, cells: Mapping[str, Any], job: Job) -> Row:
        """A new `text` takes the place of the last answer."""
        grids = [Grid(*grid) for grid in row.values["grids"].tolist()] if self._family else []
        turns = cells.get("conversations") or cells.get("messages", row.origin["messages"])
        record = {"messages": turns, "tools": cells.get("tools", row.origin["tools"]), "images": [None] * len(grids)}
        if cells.get("conversations") and (first := json.loads(row.origin["messages"])[0])["role"] == "system":
            record["system"] = first["content"]  # in that form it has a column of its own, which has not changed
        try:
            conversation = conversation_in(record)
            if len(conversation.pictures) != len(grids):
                raise Unusable("conversations that name other pictures than the row has")
            answers = [message for message in conversation.messages if message["role"] == "assistant"]
            if "text" in cells and answers:
                answers[-1]["content"] = [{"type": "text", "text": one_text(row, cells, job)}]
            return Row(self.encoder.encode(conversation, grids, job), conversation.origin())
        except Unusable as error:
            raise InputError(job.name, "cannot be stored", f"a build leaves out {error}") from None

    def with_tokenizer(self, name: str, job: Job) -> tuple[ChatSettings, dict[str, bytes]]:
        settings, assets = self.prepare(replace(self.settings, processor=name), (), job)
        if json.loads(assets[DESCRIPTION])["pictures"] != self._description["pictures"]:
            raise UsageError(f"{name} takes pictures otherwise than {self.settings.processor}; build the dataset again")
        return settings, assets

    def finish_settings(self) -> dict[str, Any]:
        settings = {"family": None, "pad_id": self._description["pad_id"]}
        if self._family:
            settings |= self._description["pictures"]
            settings |= {"pixels_as": self._family.pixels_as, "packs_by_mask": self._family.packs_by_mask}
            settings["placeholder_id"] = self._tokenizer.token_id(self._family.placeholder)
            settings["most_bytes"] = pictures.most_bytes(self._family)
        return settings

    def finish_kinds(self) -> dict[str, Any]:
        tokens = {"name": "tokens", "mask": "attention_mask", "labels": "labels"}
        picture = {"name": "picture", "normalize": self._family and self._family.normalize}
        return {"input_ids": tokens, "labels": "tokens", "pixel_values": picture}

    def check(self, stored: Mapping[str, Array]) -> Iterator[tuple[str, str, Any]]:
        tokens, lengths, has_label = stored["tokens"], stored["tokens/length"], stored["has_label"]
        yield "tokens", "an id is outside the vocabulary", (tokens >= self._tokenizer.vocab_size).any(1)
        yield "has_label", "it is not as long as the tokens", stored["has_label/length"] != lengths
        yield "has_label", "no token has a label", ~has_label[:, 1:].any(1)
        if self._family:
            is_real = np.arange(tokens.shape[1]) < lengths[:, None]
            is_placeholder = is_real & (tokens == self._tokenizer.token_id(self._family.placeholder))
            width = min(tokens.shape[1], has_label.shape[1])
            yield "has_label", "a picture has labels", (has_label[:, :width] & is_placeholder[:, :width]).any(1)
            yield from pictures.faults(stored, self._family, is_placeholder)

    def survey(self, item: Input) -> tuple[float, str]:
        count = sum(1 for _ in self._records(item, Job(item.name)))
        return count, f"{count:,} conversations"

    def advise(self, dropped: Mapping[str, int]) -> str:
        if pictures.NOT_FOUND in dropped:
            return "Say where the pictures' paths start with --set image_folder=FOLDER."
        if TOO_LONG in dropped:
            return f"max_length is {self._description['max_length']:,}. Raise it, or lower longest_edge."
        return "Give the --processor of a model that takes pictures." if _NO_PICTURES in dropped else f"{_FORMS}."


RECIPES = (Chat,)
