"""From the ways in which data sets name a language to Whisper's code for it."""

from pathlib import PurePosixPath

from shardkit.builders import Input
from shardkit.builders.text import primary_language

# Whisper's code, and the names and codes that the toolkit lacks. FLEURS, Lhotse and OpenAI's service give names.
_NAMES = """
    af afrikaans, am amharic, ar arabic, as assamese, az azerbaijani, ba bashkir, be belarusian, bg bulgarian,
    bn bengali, bo tibetan, br breton, bs bosnian, ca catalan valencian, cs czech, cy welsh, da danish, de,
    el greek, en, es castilian, et estonian, eu basque, fa persian, fi finnish, fo faroese, fr,
    gl galician, gu gujarati, ha hausa, haw hawaiian, he hebrew, hi, hr croatian, ht haitian, hu hungarian,
    hy armenian, id indonesian, is icelandic, it, ja, jw javanese jv, ka georgian, kk kazakh, km khmer,
    kn kannada, ko, la latin, lb luxembourgish letzeburgesch, ln lingala, lo lao, lt lithuanian, lv latvian,
    mg malagasy, mi maori, mk macedonian, ml malayalam, mn mongolian, mr marathi, ms malay, mt maltese,
    my burmese myanmar, ne nepali, nl flemish, nn nynorsk, no norwegian, oc occitan, pa punjabi panjabi,
    pl, ps pashto pushto, pt, ro romanian moldavian moldovan, ru, sa sanskrit, sd sindhi,
    si sinhala sinhalese, sk slovak, sl slovenian, sn shona, so somali, sq albanian, sr serbian, su sundanese,
    sv, sw swahili, ta tamil, te telugu, tg tajik, th thai, tk turkmen, tl tagalog filipino, tr,
    tt tatar, uk ukrainian, ur urdu, uz uzbek, vi vietnamese, yi yiddish, yo yoruba, yue cantonese,
    zh mandarin cmn
"""
_CODES = {name: names[0] for names in map(str.split, _NAMES.split(",")) for name in names}
_UNSTATED = ("", "nan", "und", "unknown")

WITHOUT_SPACES = frozenset({"bo", "ja", "km", "lo", "my", "th", "yue", "zh"})


def code_of(tag: str) -> str:
    """pt for pt-BR, PT_br and Portuguese. Of a language that Whisper lacks, the first part of the tag."""
    first = primary_language(tag.strip().partition(" ")[0])
    return _CODES.get(first, first)


def is_stated(cell: object) -> bool:
    return cell is not None and str(cell).strip().lower() not in _UNSTATED


def language_in_name(item: Input, sidecar_name: str) -> str | None:
    """en-US for talk.en-US.vtt beside talk.mp4."""
    name, stem = PurePosixPath(sidecar_name).stem, PurePosixPath(item.file.name).stem
    labels = name[len(stem) + 1 :].split(".") if name.lower().startswith(f"{stem.lower()}.") else []
    return next((label for label in labels if code_of(label) in _CODES), None)
