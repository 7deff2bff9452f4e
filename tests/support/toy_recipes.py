"""Tiny recipes over files of numbers, which import nothing heavy. A file's first word can ask for a mishap."""

import ctypes
import errno
import json
import os
import signal
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import shardkit
from shardkit import UsageError
from shardkit.builders import Accepts, Field, InputError, Piece, Recipe, Row, Settings, Window, build, setting

RECIPE = "tests.support.toy_recipes:Numbers"


@dataclass(frozen=True)
class NumbersSettings(Settings):
    width: int = setting(8, "numbers in a row", low=1)
    mask_rate: float = setting(0.25, "share of a row that a view masks", low=0, high=1, view=True)
    picks: int = setting(2, "places that a view picks", low=1, view=True)
    largest: int | None = setting(None, "the largest number; by default, that of the first input")


def numbers_in(item):
    first, *rest = item.file.read(10**7).decode().split() or ["empty"]
    if log := os.environ.get("TOY_LOG"):
        with open(log, "a") as file:
            print(item.name, os.getpid(), file=file)
    if first == "crash":
        ctypes.string_at(0)
    elif first == "hang":
        ctypes.PyDLL(None).sleep(3600)  # holds the interpreter's lock, as a stuck decoder may
    elif first == "wait":
        while not Path(rest[0]).exists():
            time.sleep(0.02)
        return list(map(int, rest[1:]))
    elif first == "unlucky":
        if not Path(rest[0]).exists():
            Path(rest[0]).touch()
            os.kill(os.getpid(), signal.SIGKILL)
        return list(map(int, rest[1:]))
    elif first == "full":
        try:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
        except OSError:
            raise InputError(item.name, "cannot be decoded") from None
    elif first == "usage":
        raise UsageError("set another width")
    elif first == "empty":
        raise InputError(item.name, "is empty")
    return list(map(int, [first, *rest]))


class Numbers(Recipe):
    """Packs numbers across files into rows of one width."""

    name = "numbers"
    settings_type = NumbersSettings
    accepts = Accepts(media=frozenset({".num"}), sidecars=frozenset({".note"}))
    default_views = 3

    @classmethod
    def prepare(cls, settings, inputs, job):
        first = next(iter(inputs))
        job.note("prepared")
        return NumbersSettings(**settings.to_values() | {"largest": 10**6}), {"first.txt": first.name.encode()}

    def fields(self):
        width = self.settings.width
        return [
            Field("numbers", "int32", (width,)),
            Field("mask", "bool", (width,), per="view"),
            Field("picks", "uint8", (self.settings.picks,), per="view"),
        ]

    def load(self, item, job):
        for number in numbers_in(item):
            if number < 0:
                job.drop("numbers below zero")
            else:
                yield Piece((item.name, number))

    def pack(self, pieces, job):
        row = []
        for piece in pieces:
            row.append(piece)
            if len(row) == self.settings.width:
                yield Row({"numbers": [number for _, number in row]}, {"sources": sorted({name for name, _ in row})})
                row = []
        job.drop("numbers left over", len(row))

    def view(self, row, rng):
        width = self.settings.width
        return {
            "mask": rng.random(width) < self.settings.mask_rate,
            "picks": rng.integers(width, size=self.settings.picks),
        }

    def finish_settings(self):
        return {"picks": self.settings.picks}

    def check(self, stored):
        yield "numbers", "holds the number 666", (stored["numbers"] == 666).any(axis=1)
        yield "picks", "picks a place past the end", (stored["picks"] >= self.settings.width).any(axis=1)

    def survey(self, item):
        if not item.file.size:
            raise InputError(item.name, "is empty")
        return len(item.file.read(10**7).split()) / self.settings.width, ", ".join(s.name for s in item.sidecars)

    def advise(self, dropped):
        return "Set a smaller width." if "numbers left over" in dropped else ""


class Curious(Numbers):
    """Reads every input while it prepares."""

    @classmethod
    def prepare(cls, settings, inputs, job):
        return settings, {"total.txt": str(sum(sum(numbers_in(item)) for item in inputs)).encode()}


class Everything(Recipe):
    """A row for each number, with every kind of field."""

    name = "everything"
    accepts = Accepts(media=frozenset({".num"}))
    default_views = 2

    def fields(self):
        return [
            Field("number", "int32"),
            Field("run", "uint16", (None,), max_length=40),
            Field("picture", "uint8", (128, 130)),
            Field("sound", "float16", (None, 2)),
            Field("other", "int16", (3,), via="partner"),
            Field("words", "uint8", (None,), per="basis"),
            Field("partner", "int32", per="view"),
            Field("start", "int32", per="view"),
            Field("tail", "uint8", (None,), per="view", max_length=40),
            Window("clip", "sound", "start", 5),
        ]

    def load(self, item, job):
        for number in numbers_in(item):
            values = {
                "number": number,
                "run": [number % 1000] * (number % 37),
                "picture": job.rng.integers(256, size=(128, 130)),
                "sound": job.rng.normal(size=(10 + number % 7, 2)),
                "other": [number % 100] * 3,
                "words": list(str(number).encode()),
            }
            yield Row(values, {"source": item.name}, group=f"decade {number // 10}")

    def views(self, rows, seeds):
        cuts = (seeds % np.uint64(3)).tolist()
        return {
            "partner": seeds % np.uint64(len(rows)),
            "start": seeds % np.uint64(9),
            "tail": [[row.values["words"][cut:] for cut in row_cuts] for row, row_cuts in zip(rows, cuts, strict=True)],
        }


def write_numbers(folder, files=6, each=40, start=0):
    """File i holds the numbers from 1000 * (i + 1) on."""
    folder.mkdir(parents=True, exist_ok=True)
    for index in range(start, start + files):
        (folder / f"{index:03d}.num").write_text(" ".join(str(1000 * (index + 1) + i) for i in range(each)))
    return folder


def tree(folder):
    """Every file's bytes, and None for each folder."""
    return {p.relative_to(folder).as_posix(): p.read_bytes() if p.is_file() else None for p in folder.rglob("*")}


def build_numbers(inputs, out, **options):
    return build(inputs, out, **{"recipe": Numbers, "workers": 0, **options})


def numbers_of(out, **options):
    dataset = shardkit.open(out, **options)
    return [number for row in range(len(dataset)) for number in dataset[row]["numbers"].tolist()]


def report_of(out, version=1):
    entries = map(json.loads, (out / f"reports/{version:06d}.jsonl").read_text().splitlines())
    return {entry["input"]: entry for entry in entries}
