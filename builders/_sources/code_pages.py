"""Which legacy encodings make sense of some bytes.

General detectors always name a winner, and on a few lines of French it is often Central European. Here an encoding
counts only if it yields the writing of one language, so that the caller can tell a sure case from a doubtful one.
"""

import codecs
import re
import unicodedata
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
    "mac-roman": _WESTERN,
}
_CYRILLIC = ("оеаинтсрвлі", 0.5)
_JAPANESE = ("".join(map(chr, range(ord("ぁ"), ord("ゖ")))), 0.25)
# The commonest letters of another script, and a share of all letters that they exceed in nearly any text.
_OTHER = {
    "cp1251": _CYRILLIC,
    "koi8-r": _CYRILLIC,
    "cp866": _CYRILLIC,
    "cp1253": ("αοιετσνηυρπκμάέίό", 0.7),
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
_LETTER = r"[^\W\d_¹²³¼½¾]"
_SIGN = r"[^\x00-\x7f\w‘’“”«»–—…´·\xa0\xad®™°]|[¹²³¼½¾]"
_MISPLACED_SIGN = re.compile(rf"{_LETTER}(?:{_SIGN}|[‘“”«»®™°]{_LETTER})|(?![¿¡„‚•])(?:{_SIGN}){_LETTER}|[\x80-\x9f]")
_ACCENTED_WORD = re.compile(rf"[A-Za-z](?![A-Za-z]){_LETTER}|(?![A-Za-z]){_LETTER}[A-Za-z]")
_BEYOND_ASCII = re.compile(r"[^\x00-\x7f]")


def plausible_code_pages(sample: bytes) -> list[str]:
    """One encoding for each different, sensible reading of `sample`, the most widely used first."""
    readings: dict[str, str] = {}
    for codec in (*_LATIN, *_OTHER):
        try:
            text = codecs.getincrementaldecoder(codec)().decode(sample)
        except UnicodeError:
            continue
        letters = Counter(filter(str.isalpha, _BEYOND_ASCII.findall(text)))
        if codec in _LATIN:
            if _is_latin(text, letters, _LATIN[codec]):
                if not letters and codec == "cp1252":
                    return [codec]  # English with curly quotes, which would be accents only on a Mac of the 1990s
                readings.setdefault(text, codec)
        elif _is_other(letters, *_OTHER[codec]):
            readings.setdefault(text, codec)
    return list(readings.values())


def _is_latin(text: str, letters: Counter[str], alphabets: tuple[str, ...]) -> bool:
    # A long text may hold a foreign name or two.
    allowed = letters.total() // 50
    if all(sum(n for letter, n in letters.items() if letter not in a + a.upper()) > allowed for a in alphabets):
        return False
    if letters and not _ACCENTED_WORD.search(text):
        return False
    capitals = "".join(letter for letter in letters if unicodedata.category(letter) == "Lu")
    return not (capitals and re.search(f"[a-z][{capitals}]", text)) and len(_MISPLACED_SIGN.findall(text)) <= allowed


def _is_other(letters: Counter[str], commonest: str, share: float) -> bool:
    # Capitals do not count, because KOI8-R and Windows-1251 read each other's small letters as capitals.
    return letters.total() >= _ENOUGH_LETTERS and sum(letters[c] for c in commonest) >= share * letters.total()
