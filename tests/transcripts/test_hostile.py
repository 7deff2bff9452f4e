"""Damaged and oversized files: nothing but a ShardkitError, and soon."""

import json
import random
import subprocess
import sys

import pytest

from shardkit import ShardkitError
from tests.support.transcripts import SAMPLES, assert_in_order, read

SPLINTERS = [*'<>{}[]()"\\&;:,.-\n\t 09é漢\0', "-->", "\n\n", "1e999", "nan", "-1", "9" * 30, "9" * 5000, "٣", "²",
             "&#x110000;", "&#xD800;", "&#" + "9" * 30 + ";", "\\ud800", "<00:00:09.000>", "{\\k9}", "*"]  # fmt: skip
VALUES = [None, True, -1, 0, 2.5, 1e308, 10**400, float("nan"), "", "x", "0:01", [], {}, [None], [[]], [{}], {"a": 1}]


def check(content):
    try:
        transcript = read(content)
    except ShardkitError:
        return 0
    assert_in_order(transcript.words, 1e8)
    transcript.text.encode()
    return 1


def mutated(text, rng):
    for _ in range(rng.randint(1, 4)):
        at = rng.randrange(len(text) + 1)
        other = rng.randrange(len(text) + 1)
        inserted = rng.choice([rng.choice(SPLINTERS), "", text[other : other + rng.randrange(60)]])
        text = text[:at] + inserted + text[at + rng.choice([0, 0, 1, 5, 40]) :]
    return text


@pytest.mark.parametrize("kind", SAMPLES)
def test_mutated_text(kind):
    rng = random.Random(kind)
    codecs = ["utf-8"] * 8 + ["utf-16-le", "gb18030"]
    results = [check(mutated(SAMPLES[kind], rng).encode(rng.choice(codecs))) for _ in range(400)]
    assert 0 < sum(results) < len(results)


def places(node):
    for key in node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield node, key
        yield from places(node[key])


@pytest.mark.parametrize("kind", [kind for kind, text in SAMPLES.items() if text.startswith("{")])
def test_json_with_any_value_anywhere(kind):
    rng = random.Random(kind)
    results = []
    for _ in range(400):
        data, _ = json.JSONDecoder().raw_decode(SAMPLES[kind])
        for node, key in rng.sample(list(places(data)), 2):
            node[key] = rng.choice(VALUES)
        results.append(check(data))
    assert 0 < sum(results) < len(results)


LIMITS = r"""
import resource
resource.setrlimit(resource.RLIMIT_AS, (2 << 30, 2 << 30))
resource.setrlimit(resource.RLIMIT_CPU, (120, 120))
from shardkit.builders import InputError
from tests.support.transcripts import ASS_HEADER, read

CUE = "00:01.000 --> 00:02.000\n"
def reason(text):
    try:
        return read(text) and "read"
    except InputError as error:
        return error.reason

laughs = "".join(f'<!ENTITY e{i + 1} "{f"&e{i};" * 10}">' for i in range(12))
for expected, make in [
    ("too large", lambda: "a" * 32_000_001),
    ("transcript too long", lambda: "a " * 15_000_000),
    ("transcript too long", lambda: "a " * 300_001),
    ("transcript too long", lambda: CUE * 1_200_000),
    ("transcript too long", lambda: '{"segments": [' + "{}," * 1_000_000 + "{}]}"),
    ("too large", lambda: "[" + "[[]]," * 6_000_000 + "0]"),
    ("nested too deeply", lambda: "[" * 30_000_000),
    ("nested too deeply", lambda: "<timedtext>" + "<s>" * 10_000_000),
    ("XML with a DOCTYPE", lambda: f'<!DOCTYPE t [<!ENTITY e0 "ha">{laughs}]><timedtext>&e12;</timedtext>'),
    ("damaged transcript", lambda: '"ooTextFile" "TextGrid" 0 1 999999999 "IntervalTier" "words" 0 1 999999999'),
]:
    assert reason(make()) == expected, (expected, make()[:60])

# Any of these would take minutes if the time to read it grew with its square.
dialogue = ASS_HEADER + "Dialogue: 0,0:00:01.00,0:00:02.00,,,0,0,0,,"
for head in ["", CUE + "a\n" + CUE, dialogue, '"ooTextFile" "TextGrid" ']:
    for unit in [" ", "\n", "<a", "{\\", "[", "(", "&", "1", '"', "漢 ", "\u0323\u0301", "。"]:
        reason(head + "a漢" + unit * 50_000 + "b")
"""


def test_limits_hold_under_a_memory_cap(pytestconfig):
    result = subprocess.run([sys.executable, "-c", LIMITS], cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr[-2000:]
