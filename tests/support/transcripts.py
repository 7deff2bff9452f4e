"""One short speech in every transcript format, and ways to read such text."""

import json

from shardkit.builders import File, Input
from shardkit.builders._sources.transcripts import read_transcript

LINES = [
    [("Don't", 1.0, 1.5), ("go", 1.5, 1.75), ("go", 1.75, 2.0), ("go,", 2.0, 2.5)],
    [("the", 3.0, 3.25), ("café", 3.25, 4.0), ("shuts.", 4.0, 4.5)],
]
WORDS = [word for line in LINES for word in line]
TEXT = "Don't go go go, the café shuts."


def file_of(content, name="a.txt"):
    if not isinstance(content, str | bytes):
        content = json.dumps(content)
    data = content.encode() if isinstance(content, str) else content
    return File(name, "", len(data), data=data)


def read(content, name="a.txt", **options):
    return read_transcript(file_of(content, name), **options)


def times(words):
    return [(word.text, round(word.start_s, 3), round(word.end_s, 3)) for word in words]


def input_of(media, sidecars, **columns):
    return Input(media.name, media, tuple(file_of(content, name) for name, content in sidecars.items()), columns)


def clock(time_s, mark="."):
    return f"{int(time_s // 3600):02}:{int(time_s // 60 % 60):02}:{time_s % 60:06.3f}".replace(".", mark)


def srt(*cues):
    """Each cue is (start, end, text), or just a text, which then lasts 2 s."""
    cues = [(2 * i, 2 * i + 2, cue) if isinstance(cue, str) else cue for i, cue in enumerate(cues)]
    return "".join(f"{i}\n{clock(a, ',')} --> {clock(b, ',')}\n{text}\n\n" for i, (a, b, text) in enumerate(cues, 1))


def _text(line):
    return " ".join(text for text, _, _ in line)


def _segments(word_key, space, text_key="text", words_key="words", **more):
    return [
        {
            "start": line[0][1],
            "end": line[-1][2],
            text_key: space + _text(line),
            words_key: [{word_key: space + text, "start": a, "end": b, **more} for text, a, b in line],
        }
        for line in LINES
    ]


def _offsets(start_s, end_s):
    return {"offsets": {"from": int(1000 * start_s), "to": int(1000 * end_s)}}


def _whisper_cpp(line):
    tokens = [{"text": "[_BEG_]", **_offsets(0, 0)}]
    for text, a, b in line:
        tokens += [{"text": " " + text[0], **_offsets(a, a + 0.125)}, {"text": text[1:], **_offsets(a + 0.125, b)}]
    return {**_offsets(line[0][1], line[-1][2]), "text": " " + _text(line), "tokens": tokens}


def _youtube_vtt():
    text, above = "WEBVTT\nKind: captions\nLanguage: en\n\n", " "
    for line in LINES:
        timed = line[0][0] + "".join(f"<{clock(a)}><c> {word}</c>" for word, a, _ in line[1:])
        end_s = line[-1][2]
        text += f"{clock(line[0][1])} --> {clock(end_s)} align:start position:0%\n{above}\n{timed}\n\n"
        above = _text(line)
        text += f"{clock(end_s)} --> {clock(end_s + 0.01)} align:start position:0%\n{above}\n \n\n"
    return text


def _event(line):
    start_ms = int(1000 * line[0][1])
    segs = [{"utf8": line[0][0]}] + [{"utf8": f" {w}", "tOffsetMs": int(1000 * a) - start_ms} for w, a, _ in line[1:]]
    return {"tStartMs": start_ms, "dDurationMs": int(1000 * line[-1][2]) - start_ms, "segs": segs}


def _paragraph(event):
    first, *rest = event["segs"]
    spans = f"<s>{first['utf8']}</s>" + "".join(f'<s t="{seg["tOffsetMs"]}">{seg["utf8"]}</s>' for seg in rest)
    return f'<p t="{event["tStartMs"]}" d="{event["dDurationMs"]}">{spans}</p>\n'.replace("'", "&#39;")


def _dialogue(line):
    sung = "".join(f"{{\\k{int(100 * (b - a))}}}{text} " for text, a, b in line)
    return f"Dialogue: 0,0:00:{line[0][1]:05.2f},0:00:{line[-1][2]:05.2f},Default,Ann,0,0,0,,{sung}\n"


ASS_HEADER = (
    "[Script Info]\nScriptType: v4.00+\n\n[V4+ Styles]\nFormat: Name, Fontname\nStyle: Default,Arial\n\n[Events]\n"
    "Format: Layer, Start, End, Style, Name, MarginL, MarginR, MarginV, Effect, Text\n"
)


def textgrid(**tiers):
    text = f'File type = "ooTextFile"\nObject class = "TextGrid"\n\n0\n9\n<exists>\n{len(tiers)}\n'
    for name, intervals in tiers.items():
        text += f'"IntervalTier"\n"{name}"\n0\n9\n{len(intervals)}\n'
        text += "".join(f'{a}\n{b}\n"{label}"\n' for label, a, b in intervals)
    return text


def _pretty(data):
    return json.dumps(data, ensure_ascii=False, indent=1)


# By the name of the format. All of these give WORDS.
WORD_TIMED = {
    "WebVTT": _youtube_vtt(),
    "ASS": ASS_HEADER + "".join(map(_dialogue, LINES)),
    "json3": _pretty({"events": [{"tStartMs": 0, "dDurationMs": 9000}, *map(_event, LINES)]}),
    "srv3": '<?xml version="1.0" encoding="utf-8" ?><timedtext format="3">\n<body>\n'
    + "".join(_paragraph(_event(line)) for line in LINES)
    + "</body>\n</timedtext>\n",
    "Whisper": _pretty({"text": TEXT, "segments": _segments("word", " "), "language": "en"}),
    "WhisperX": _pretty({"segments": _segments("word", "", score=0.9), "word_segments": []}),
    "whisper-timestamped": _pretty({"segments": _segments("text", "", confidence=0.9)}),
    "whisper.cpp": _pretty({"result": {"language": "en"}, "transcription": list(map(_whisper_cpp, LINES))}),
    "Vosk": "\n".join(map(_pretty, _segments("word", "", words_key="result", conf=1.0))),
    "TextGrid": textgrid(phones=[("D", 1.0, 1.1)], words=[("", 0, 1), *WORDS, ("sp", 4.5, 9)]),
    "CTM": ";; a comment\n" + "".join(f"a 1 {a} {b - a} {text} 0.9\n" for text, a, b in WORDS),
}
CUE_TIMED = {
    "SRT": srt(*((line[0][1], line[-1][2], _text(line)) for line in LINES)),
    "video2dataset": _pretty(
        {
            "yt_meta_dict": {
                "subtitles": {
                    "en": [{"start": clock(x[0][1]), "end": clock(x[-1][2]), "lines": [_text(x)]} for x in LINES]
                }
            }
        }
    ),
}
SAMPLES = {**WORD_TIMED, **CUE_TIMED, "text": TEXT + "\n"}


def assert_in_order(words, end_s=float("inf")):
    edges = [0.0, *(time_s for word in words for time_s in (word.start_s, word.end_s)), end_s]
    assert edges == sorted(edges)
    assert all(word.text and not any(map(str.isspace, word.text)) for word in words)
