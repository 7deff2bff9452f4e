"""Which legacy encodings make sense of some bytes.

General detectors always name a winner, and on a few lines of French it is often Central European. Here an encoding
counts only if it yields the writing of one language, so that the caller can tell a sure case from a doubtful one.
"""

import codecs
import re
from collections import Counter

_WESTERN = ("àâæçéèêëîïôœùûü", "äöüßé", "áéíñóúüºª", "áàâãçéêíóôõúüºª", "àèéìíòóùú", "àçèéíïòóúü", "áéèëíïóöúü",
            "åäöéüšž", "æøåéèóòô", "áðéíóúýþæöø", "äöõüšž")  # fmt: skip
_CENTRAL = ("ąćęłńóśźż", "áčďéěíňóřšťúůýž", "áäčďéíĺľňóôŕšťúýž", "áéíóöőúüű", "ăâîşţ", "čćđšž")
# The letters beyond ASCII of each language that is written in an encoding.
_LATIN = {
    "cp1252": _WESTERN,
    "cp1250": _CENTRAL,
    "iso8859-2": _CENTRAL,
    "cp1254": ("âçğıîöşûüİ",),
    "cp1257": ("ąčęėįšųūž", "āčēģīķļņšūž"),
    "iso8859-15": _WESTERN,
    "mac-roman": _WESTERN,
    "cp850": _WESTERN,
}
_CYRILLIC = ("оеаинтсрвлі", 0.5)
_GREEK = ("αοιετσνηυρπκμάέίό", 0.7)
_JAPANESE = ("".join(map(chr, range(ord("ぁ"), ord("ゖ")))), 0.25)
# The commonest letters of another script, and a share of all letters that they exceed in nearly any text.
_OTHER = {
    "cp1251": _CYRILLIC,
    "koi8-r": _CYRILLIC,
    "koi8-u": _CYRILLIC,
    "cp866": _CYRILLIC,
    "iso8859-5": _CYRILLIC,
    "cp1253": _GREEK,
    "iso8859-7": _GREEK,
    "cp1255": ("יוהלארתבמשנ", 0.6),
    "cp1256": ("اليمونرتبهدأة", 0.55),
    "cp874": ("านรอกเงมยลวดทสต", 0.55),
    "gb18030": ("的一是不了在人有我他这个们中来上大为和国地到以说时要就出会可也你对生能而那得于着下么好没吗", 0.12),
    "cp950": ("的一是不了在人有我他這個們中來上大為和國地到以說時要就出會可也你對生能而那得於著下麼好沒嗎", 0.12),
    "cp932": _JAPANESE,
    "euc_jp": _JAPANESE,
    "cp949": ("이다는에을의가고하지한로그서기어은도를사나아리있자대시요해것수게니", 0.2),
}
_ENOUGH_LETTERS = 30
_LETTERS_A_FAULT = 50  # a long text may hold a foreign name or two
_LETTER = r"[^\W\d_¹²³¼½¾]"
_SIGN = r"[^\x00-\x7f\w‘’“”«»–—…´·\xa0\xad®™°،؛؟]|[¹²³¼½¾]"
_MISPLACED_SIGN = re.compile(rf"{_LETTER}(?:{_SIGN}|[‘“”«»®™°]{_LETTER})|(?![¿¡„‚•])(?:{_SIGN}){_LETTER}|[\x80-\x9f¤¦]")
_MIXED_WORD = re.compile(rf"[A-Za-z](?![A-Za-z]){_LETTER}|(?![A-Za-z]){_LETTER}[A-Za-z]")
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")
_ENGLISH_PUNCTUATION = re.compile(r"[A-Za-z][’”…—]|“[A-Za-z]")


def plausible_code_pages(sample: bytes) -> list[str]:
    """One encoding for each different reading of `sample` that makes the most sense, the most widely used first."""
    readings: dict[str, tuple[int, str]] = {}
    for codec in (*_LATIN, *_OTHER):
        try:
            text = codecs.getincrementaldecoder(codec)().decode(sample)
        except UnicodeError:
            continue
        letters = Counter(filter(str.isalpha, _BEYOND_ASCII.findall(text)))
        faults = _latin_faults(text, letters, codec) if codec in _LATIN else _other_faults(text, letters, codec)
        if faults is not None and faults <= letters.total() // _LETTERS_A_FAULT:
            if not letters and _ENGLISH_PUNCTUATION.search(text):
                return [codec]  # these bytes would be accents only on DOS or a Mac of the 1990s
            readings.setdefault(text, (faults, codec))
    fewest = min((faults for faults, _ in readings.values()), default=0)
    return [codec for faults, codec in readings.values() if faults == fewest]


def _latin_faults(text: str, letters: Counter[str], codec: str) -> int | None:
    """Letters of another language, capitals in mid-word and signs among letters. None rules the encoding out."""
    if not (_MIXED_WORD.search(text) if letters else codec == "cp1252"):
        return None
    if not letters and " … " in text and not _ENGLISH_PUNCTUATION.search(text):
        return None  # it may be the word "à" of DOS
    foreign = min(sum(n for letter, n in letters.items() if letter not in a + a.upper()) for a in _LATIN[codec])
    capitals = "".join(filter(str.isupper, letters))
    inner_capitals = len(re.findall(f"[a-z][{capitals}]", text)) if capitals else 0
    return foreign + inner_capitals + len(_MISPLACED_SIGN.findall(text))


def _other_faults(text: str, letters: Counter[str], codec: str) -> int | None:
    commonest, share = _OTHER[codec]
    # Capitals do not count, because KOI8-R and Windows-1251 read each other's small letters as capitals.
    if letters.total() < _ENOUGH_LETTERS or sum(letters[c] for c in commonest) < share * letters.total():
        return None
    if 5 * len(_MIXED_WORD.findall(text)) > letters.total():
        return None
    # Thai and the scripts after it in Unicode put signs right between letters.
    return 0 if commonest[0] >= "\u0e00" else len(_MISPLACED_SIGN.findall(text))
