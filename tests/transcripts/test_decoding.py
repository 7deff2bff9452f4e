import json
import random

import pytest

from shardkit import UsageError
from shardkit.builders import InputError
from shardkit.builders._sources.decoding import decode_text
from shardkit.builders._sources.json_text import MAX_NESTING
from shardkit.builders.text import parse_json

RUSSIAN = "Сегодня утром мы поехали на вокзал, но поезд опоздал, и нам пришлось долго ждать его на перроне."
JAPANESE = "今朝は駅まで歩いて行きましたが、電車が遅れていたので、ホームでしばらく待つことになりました。"
FRENCH = "Ce matin, nous sommes allés à la gare, où le train était déjà très en retard. Ça m'a gêné."
POLISH = "Dziś rano pojechaliśmy na dworzec, ale pociąg się spóźnił i musieliśmy długo czekać."
LEGACY = [
    (FRENCH, "cp1252 mac-roman cp850"),
    ("I don’t think it’s “late” – not yet…", "cp1252"),
    ("¿Dónde está el niño? Llegó ayer, y aún no está aquí.", "cp1252"),
    ("Die Züge fahren heute später, größtenteils über Köln.", "cp1252"),
    (POLISH, "cp1250 iso8859-2"),
    ("Bu sabah gara gittik ama tren çok geç kalmıştı, uzun süre beklediğimiz için üşüdük.", "cp1254"),
    (RUSSIAN, "cp1251 koi8-r cp866 iso8859-5"),
    ("Сьогодні вранці ми поїхали на вокзал, але потяг запізнився, і нам довелося чекати.", "cp1251 koi8-u"),
    ("Σήμερα το πρωί πήγαμε στον σταθμό, αλλά το τρένο είχε καθυστέρηση και περιμέναμε.", "cp1253"),
    ("ذهبنا هذا الصباح إلى المحطة ولكن القطار تأخر فانتظرناه طويلا على الرصيف", "cp1256"),
    ("今天早上我们去了车站，可是火车晚点了，所以我们在站台上等了很长一段时间，大家都不高兴。", "gb18030"),
    ("今天早上我們去了車站，可是火車晚點了，所以我們在月台上等了很長一段時間，大家都不高興。", "big5"),
    (JAPANESE, "shift_jis euc_jp iso2022_jp"),
    ("오늘 아침에 우리는 역에 갔지만 기차가 늦어서 승강장에서 한참을 기다려야 했습니다. 그래도 좋았어요.", "cp949"),
]
CASES = [(text, codec) for text, codecs in LEGACY for codec in codecs.split()]


@pytest.mark.parametrize("codec", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r", "\r\r\n"])
def test_unicode_needs_no_setting(codec, line_end):
    text = f"1\n{RUSSIAN}\n{JAPANESE} 🎉\n"
    data = text.replace("\n", line_end).encode(codec)
    assert decode_text(data, "a") == decode_text(data, "a", "cp1252") == text


@pytest.mark.parametrize(("text", "codec"), CASES, ids=[codec for _, codec in CASES])
def test_a_sentence_in_a_legacy_encoding_is_recognised(text, codec):
    assert decode_text(text.encode(codec), "a") == text


@pytest.mark.parametrize(
    ("text", "codec"),
    [("A naïve dog", "cp1252"), ("Да", "cp1251"), ("你好", "gb18030"), ("It costs £5", "cp850"), ("Può", "cp1252")],
)
def test_a_doubtful_encoding_is_never_guessed_wrongly(text, codec):
    try:
        assert decode_text(text.encode(codec), "a.srt") == text
    except InputError as error:
        assert "--encoding" in str(error) and "a.srt" in str(error)
    assert decode_text(text.encode(codec), "a.srt", codec) == text


@pytest.mark.parametrize(("text", "codec"), [("très bien", "cp1252"), ("il va à Paris", "cp850")])
def test_a_named_encoding_outranks_a_guess(text, codec):
    assert decode_text(text.encode(codec), "a.srt", codec) == text


def test_the_message_names_the_line():
    with pytest.raises(InputError, match=r"line 2 is not UTF-8.*--encoding cp1252"):
        decode_text("oui\nPuò".encode("cp1252"), "a")


@pytest.mark.parametrize("gap", ["plain words\n", "plain words "], ids=["lines", "one line"])
@pytest.mark.parametrize(("text", "codec"), [(RUSSIAN, "koi8-r"), (POLISH, "cp1250"), (JAPANESE, "iso2022_jp")])
def test_an_encoding_may_show_late(gap, text, codec):
    text = gap * 100_000 + text
    assert decode_text(text.encode(codec), "a") == text


@pytest.mark.parametrize(
    "text", ["+/v8 a+AOk-b", "~{<:Ky~}", '<meta charset="koi8-r">é', "GIF89a", "\x1b[1m\x1b$é\ufffd"]
)
def test_utf8_is_utf8_whatever_it_looks_like(text):
    assert decode_text(text.encode(), "a") == decode_text(text.encode() + bytes(99), "a", "cp1251") == text


@pytest.mark.parametrize(("text", "codec"), [("Hasło zostało zmienione.", "cp1250"), ("Heslo bylo změněno.", "cp1250")])
def test_english_around_a_sentence_does_not_decide(text, codec):
    english = "The weather was fine, and we walked down to the river with the children.\n" * 9
    assert decode_text(f"{english}{text}\n{english}".encode(codec), "a") == f"{english}{text}\n{english}"


def test_a_byte_order_mark_holds_even_if_the_text_is_damaged():
    for data in ("Some words\n".encode("utf-16") + b"\0\xd8a\0", b"\xef\xbb\xbfone\n" + FRENCH.encode("cp1252")):
        with pytest.raises(InputError, match="line 2 is not utf-"):
            decode_text(data, "a")


def test_damaged_utf8_is_not_taken_for_a_legacy_encoding():
    for text in (FRENCH, RUSSIAN, JAPANESE, POLISH):
        with pytest.raises(InputError, match="not UTF-8"):
            decode_text(text.encode() + b"\xff" + text.encode(), "a")


def test_wrong_encodings_and_binary_files():
    with pytest.raises(InputError, match="line 1 is not ascii"):
        decode_text(RUSSIAN.encode("cp1251"), "a", "ascii")
    with pytest.raises(InputError, match="not a text file"):
        decode_text(random.Random(0).randbytes(5000), "a")
    for name in ("klingon", "base64", "rot13", "unicode_escape", "a\0"):
        with pytest.raises(UsageError, match="--encoding"):
            decode_text(b"a", "a", name)


def test_a_stray_zero_byte_does_not_make_utf16():
    with pytest.raises(InputError, match="zero bytes"):
        decode_text(b"Short and plain.\0\n", "a")
    assert decode_text("Hello".encode("utf-16-le"), "a") == "Hello"
    assert decode_text("Hi".encode("utf-16-le"), "a", "utf-16-le") == "Hi"


@pytest.mark.parametrize("codec", ["utf-8", "cp932"])
def test_a_long_text_is_not_judged_by_half_a_character(codec):
    for text in (JAPANESE * 3000, "a" + JAPANESE * 3000):
        assert decode_text(text.encode(codec), "a") == text


def test_json_nesting_counts_only_brackets_outside_strings():
    deepest = "[" * MAX_NESTING + json.dumps('\\"' + "[" * 500 + "\\") + "]" * MAX_NESTING
    assert parse_json(deepest, "a") == json.loads(deepest)
    with pytest.raises(InputError, match="nested too deeply"):
        parse_json(f"[{deepest}]", "a")


def test_json_faults():
    with pytest.raises(InputError, match="line 2, column 1"):
        parse_json('{"a":\n}', "a")
    with pytest.raises(InputError, match="not valid JSON"):
        parse_json("1" * 10_000, "a")
    assert parse_json('["\\ud83d cut", "\\ud83c\\udf89"]', "a") == ["? cut", "🎉"]
