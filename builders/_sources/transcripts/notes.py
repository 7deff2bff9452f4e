"""What a transcript holds that nobody says: notes such as [Music], and the names of speakers."""

import re
from collections import Counter, defaultdict

from shardkit.builders._sources.transcripts.model import Cue

_ALWAYS = re.compile(
    r"(?:\[[^\[\]]{0,300}\]|【[^【】]{0,300}】|［[^［］]{0,300}］)(?: ?[:：])?"
    r"|\{[^{}\n]{0,40}\}|</?[A-Za-z|][^<>\s]{0,40}>|[♩♪♫♬🎵🎶]+|>>+|^ {0,8}\*[^*\n]{1,80}\* {0,8}$",
    re.MULTILINE,
)
_ROUND = re.compile(r"(?:(?<![A-Za-z0-9])\(|（)([^()（）]{0,300})[)）]( ?[:：])?")
_TURN = re.compile(r"^[^\S\n]{0,40}[-‐–—]{1,2}(?!\d)", re.MULTILINE)
_LABEL = re.compile(r"^[^\S\n]{0,80}+([^\W\d][\w.'’#\- ]{0,60}+)(?::(?!\S)|：)([^\n]{0,40})", re.MULTILINE)
_NUMBERED = re.compile(r"speaker[ _]?\w{1,3}", re.IGNORECASE)
_IN_ROUND = "texts in round brackets, taken for notes"


def blank_notes(cues: list[Cue], captions: bool, timed: bool) -> Counter[str]:
    """Overwrite all but speech with spaces. Returns how many pieces with letters or digits that took, by reason."""
    dropped = Counter[str]()

    def counted(reason: str, match: re.Match[str], left: str) -> str:
        dropped[reason] += left != match[0] and any(map(str.isalnum, match[0]))
        return left

    for cue in cues:
        text = _ROUND.sub(lambda match: counted(_IN_ROUND, match, _without_round_note(match, timed)), cue.text)
        text = _ALWAYS.sub(lambda match: counted("notes such as [Music]", match, _blank(match)), text)
        cue.text = _TURN.sub(_blank, text) if captions else text
    speakers = _speakers(cues, captions)

    def without_speaker(match: re.Match[str]) -> str:
        if match[1].strip() not in speakers:
            return match[0]
        return counted("speakers' names before a colon", match, " " * (match.start(2) - match.start()) + match[2])

    if speakers:
        for cue in cues:
            cue.text = _LABEL.sub(without_speaker, cue.text)
    return dropped


def _blank(match: re.Match[str]) -> str:
    return " " * len(match[0])


def _without_round_note(match: re.Match[str], timed: bool) -> str:
    """Blank out a note in round brackets. Untimed text is often a script that was read aloud, so it loses fewer."""
    text, start, end = match.string, match.start(), match.end()
    opens_line = not text[max(0, start - 8) : start].rpartition("\n")[2].strip(" ->")
    closes_line = not text[end : end + 8].partition("\n")[0].strip()
    if opens_line and (timed or closes_line or match[2]):
        return _blank(match)
    if timed and len(match[1].split()) <= 3:
        return (match[2] or "").rjust(len(match[0]))  # the colon may end a speaker's name
    return match[0]


def _speakers(cues: list[Cue], captions: bool) -> set[str]:
    """The names before a colon at the start of a line. "Listen: no" looks the same, so more evidence is needed."""
    said: defaultdict[str, set[str]] = defaultdict(set)
    lines = 0
    for cue in cues:
        lines += 1 if captions else cue.text.strip().count("\n") + 1
        if ":" in cue.text or "：" in cue.text:
            for match in _LABEL.finditer(cue.text):
                if _is_name(match[1].strip()):
                    said[match[1].strip()].add(match[2])
    turns = sum(map(len, said.values()))
    if turns >= 2 and 4 * turns >= lines:
        return set(said)
    capitals_stand_out = captions and not all(cue.text.upper() == cue.text for cue in cues)
    return {
        name
        for name, speeches in said.items()
        if (captions and len(speeches) >= 3) or (capitals_stand_out and name.isupper()) or _NUMBERED.fullmatch(name)
    }


def _is_name(label: str) -> bool:
    parts = label.split()
    if label.lower() == label.upper():  # a script without capitals
        return len(parts) <= 2 and len(label) <= 12
    return bool(_NUMBERED.fullmatch(label)) or (len(parts) <= 4 and not any(part[0].islower() for part in parts))
