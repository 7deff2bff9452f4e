"""Language tags, as file names and containers spell them."""

import re
from collections.abc import Iterable

# Containers use ISO 639-2, which has two codes for some languages. YouTube still uses three withdrawn ones.
_SPELLINGS = """
    af afr, am amh, ar ara, az aze, be bel, bg bul, bn ben, bo bod tib, bs bos, ca cat, cs ces cze, cy cym wel, da dan,
    de deu ger german, el ell gre, en eng english, es spa spanish, et est, eu eus baq, fa fas per, fi fin,
    fr fra fre french, ga gle, gl glg, gu guj, he heb iw, hi hin hindi, hr hrv, hu hun, hy hye arm, id ind in,
    is isl ice, it ita italian, ja jpn japanese, ka kat geo, kk kaz, km khm, kn kan, ko kor korean, la lat, lo lao,
    lt lit, lv lav, mk mkd mac, ml mal, mn mon, mr mar, ms msa may, my mya bur, ne nep, nl nld dut dutch, no nor nb nob,
    pa pan, pl pol polish, pt por portuguese, ro ron rum, ru rus russian, si sin, sk slk slo, sl slv, sq sqi alb,
    sr srp, sv swe swedish, sw swa, ta tam, te tel, th tha, tl tgl fil, tr tur turkish, uk ukr, ur urd, uz uzb, vi vie,
    yi yid ji, yue, zh zho chi chs cht chinese, zu zul
"""
_SHORTEST = {code: codes[0] for codes in map(str.split, _SPELLINGS.split(",")) for code in codes}
_TAG = re.compile(r"([a-z]{2,10})(?:[-_][\w-]{1,40})?", re.IGNORECASE)


def primary_language(tag: str) -> str:
    """The short code of a tag's language: "en" for en, en-US, EN_gb, eng and English.

    Args:
        tag: a code of two or three letters, with or without a region, or the English name of a common language.
            Of any other, the first part is returned in lower case.

    Example:
        >>> text.primary_language("pt-BR"), text.primary_language("ger")
        ('pt', 'de')
    """
    first = re.split("[-_]", tag.strip().lower())[0]
    return _SHORTEST.get(first, first)


def is_language(text: str) -> bool:
    """Whether a part of a file's name is a language, unlike the "cc", "wav" or "words" in a.cc.srt and so on."""
    match = _TAG.fullmatch(text)
    first = match[1].lower() if match else ""
    return first in _SHORTEST or (len(first) == 2 and first not in ("cc", "ts"))


def same_tag(one: str, other: str) -> bool:
    return one.lower().replace("_", "-") == other.lower().replace("_", "-")


def choose_language(tags: Iterable[str], language: str | None) -> str | None:
    """The tag that is `language`, or else the first one for a variety of it."""
    near = [tag for tag in tags if language and primary_language(tag) == primary_language(language)]
    return next((tag for tag in near if same_tag(tag, language or "")), near[0] if near else None)
