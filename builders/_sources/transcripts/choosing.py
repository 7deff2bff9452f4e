"""Which of an input's transcripts to use."""

from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import PurePosixPath

from shardkit._failures import InputError
from shardkit.builders._sources.files import File
from shardkit.builders._sources.input import Input
from shardkit.builders._sources.languages import is_language, primary_language, same_tag
from shardkit.builders._sources.media import open_media
from shardkit.builders._sources.media.header import Header
from shardkit.builders._sources.sharing import shared
from shardkit.builders._sources.transcripts import formats
from shardkit.builders._sources.transcripts.info import stored_info
from shardkit.builders._sources.transcripts.markup import ass_cue
from shardkit.builders._sources.transcripts.model import NO_WORDS, NOT_A_TRANSCRIPT, Parsed, Transcript
from shardkit.builders._sources.transcripts.reading import make_transcript, of_cut, read_transcript
from shardkit.builders._sources.transcripts.settings import TranscriptSettings

OTHER_LANGUAGE = "transcript in another language"
_NO_TRACK, _NOT_OF_THE_CUT = "no subtitle track", "transcript cannot be cut"
_ABSENT = (OTHER_LANGUAGE, NO_WORDS, NOT_A_TRANSCRIPT)
_FORCED = "forced subtitles hold only the lines in a foreign language"
_SAME, _VARIETY, _UNSTATED, _OTHER = range(4)  # how close a language tag is to the wanted one
_NEVER = (".info.json", ".live_chat.json")
# Those that can state where a word ends come first, then those that can state where it starts.
_SUFFIXES = (".json", ".textgrid", ".ctm", ".json3", ".srv3", ".vtt", ".srt", ".ass", ".ssa", ".lab", ".txt")


@dataclass
class Choice:
    """The transcript that was chosen for an input, if any.

    passed: an error for each candidate that could not be used.
    others: the names of the candidates that were not needed.
    """

    transcript: Transcript | None = None
    passed: list[InputError] = field(default_factory=list)
    others: list[str] = field(default_factory=list)

    @property
    def faults(self) -> list[InputError]:
        return [error for error in self.passed if error.reason not in _ABSENT]


def find_transcript(item: Input, settings: TranscriptSettings | None = None) -> Transcript | None:
    """What is said in a media file, without markup, notes such as [Music], or the repeats of rolling captions.

    It comes from the best sidecar, the `text` column or a subtitle track, and no model is run. Returns None if there
    is none. Raises an InputError if there are only unreadable ones or, unless the settings can `transcribe`, ones in
    another language. Of a file with a `cut`, it has only the words within that.

    Args:
        item: an input of a recipe with `Accepts(sidecars=TRANSCRIPT_SUFFIXES)`.
        settings: its `language` chooses among transcripts, and its `encoding` is as for `read_text`.

    Example:
        >>> text.find_transcript(item).text
        'Hello there.'
    """
    settings = settings or TranscriptSettings()
    choice = choose(item, settings, need_times=False)
    for error in () if choice.transcript else choice.passed:
        if error.reason not in _ABSENT or (error.reason == OTHER_LANGUAGE and not settings.transcribe):
            raise error
    return choice.transcript


def choose(item: Input, settings: TranscriptSettings, need_times: bool) -> Choice:
    choice = _choose_sidecar(item, settings)
    if (text := " ".join(item.listed_texts)) and not (choice.transcript and choice.transcript.timed):
        choice.passed = [error for error in choice.passed if error.reason != _NOT_OF_THE_CUT]
        try:
            choice.transcript = make_transcript(f"{item.name} (text column)", lambda: formats.plain(text))
        except InputError as error:
            choice.passed.append(error)
    if choice.transcript is None or (need_times and not choice.transcript.timed):
        choice.transcript = _embedded(item, settings, choice.passed) or choice.transcript
    if choice.transcript and choice.faults:
        choice.transcript = replace(choice.transcript, passed_over=tuple(map(str, choice.faults)))
    return choice


def _choose_sidecar(item: Input, settings: TranscriptSettings) -> Choice:
    files = [file for file in item.sidecars if not file.name.lower().endswith(_NEVER)]
    tags = {file: _language_in_name(item, file, settings.language) for file in files if not _is_forced(item, file)}
    named = sorted(filter(None, tags.values()))
    language = settings.language or _wanted_language(item.name, named, _spoken(item, named, settings.encoding))
    choice = Choice(passed=[InputError(file.name, NOT_A_TRANSCRIPT, _FORCED) for file in files if file not in tags])
    for file in sorted(tags, key=lambda file: _rank(file, tags[file], language)):
        try:
            _check_language(file.name, tags[file], language)
            if choice.transcript and choice.transcript.word_timed:
                choice.others.append(file.name)
                continue
            read = partial(read_transcript, file, settings.encoding, language=language, recording=_stem(item))
            found = _within_cut(item, (file, language), read)
            _check_language(file.name, tags[file] or found.language, language)
        except InputError as error:
            choice.passed.append(error)
            continue
        best = choice.transcript
        if best is None or (found.word_timed, found.timed) > (best.word_timed, best.timed):
            choice.transcript, loser = found, best
        else:
            loser = found
        choice.others += [loser.name] if loser else []
    return choice


def _stem(item: Input) -> str:
    return PurePosixPath(item.file.name).stem


def _labels(item: Input, file: File) -> list[str]:
    """What a sidecar's name adds to the media's: "en" and "forced" for a.en.forced.srt."""
    name, stem = PurePosixPath(file.name).stem, _stem(item)
    return name[len(stem) + 1 :].split(".") if name.lower().startswith(stem.lower() + ".") else []


def _is_forced(item: Input, file: File) -> bool:
    return "forced" in map(str.lower, _labels(item, file))


def _language_in_name(item: Input, file: File, wanted: str | None) -> str | None:
    labels = _labels(item, file)
    return next((label for label in labels if is_language(label) or same_tag(label, wanted or ".")), None)


def _spoken(item: Input, tags: list[str], encoding: str | None) -> str | None:
    """The language that yt-dlp says is spoken. It is looked up only if some transcript names its language."""
    stated = [tag for tag in tags if tag.lower().endswith("-orig")]
    if tags and not stated:
        stated.append(str(stored_info(item, encoding).get("language")))
    return next(filter(is_language, stated), None)


def _wanted_language(name: str, tags: Collection[str], spoken: str | None) -> str | None:
    """The spoken language, since any other is a translation. If it is unknown, the tags must agree."""
    if spoken or len(set(map(primary_language, tags))) < 2:
        return spoken
    detail = f"{', '.join(sorted(set(tags))[:10])}; choose with --language"
    raise InputError(name, "transcripts in several languages", detail)


def _closeness(tag: str | None, language: str | None) -> int:
    if not language or same_tag(tag or "", language):
        return _SAME
    return _UNSTATED if not tag else _VARIETY if primary_language(tag) == primary_language(language) else _OTHER


def _rank(file: File, tag: str | None, language: str | None) -> tuple[int, int, str]:
    suffix = PurePosixPath(file.name).suffix.lower()
    return _closeness(tag, language), _SUFFIXES.index(suffix) if suffix in _SUFFIXES else 0, file.name


def _check_language(name: str, tag: str | None, language: str | None) -> None:
    if tag and is_language(tag) and _closeness(tag, language) == _OTHER:
        raise _other_language(name, tag, language)


def _other_language(name: str, tag: str | None, language: str | None) -> InputError:
    return InputError(name, OTHER_LANGUAGE, f"{tag}, not {language}; see --language")


def _best_track(name: str, item: Input, header: Header, settings: TranscriptSettings) -> int:
    tracks = [track for track in header.text_tracks if not track.is_partial]
    if not tracks:
        raise InputError(name, NOT_A_TRANSCRIPT, _FORCED) if header.text_tracks else InputError(name, _NO_TRACK)
    named = [track.language for track in tracks if track.language]
    language = settings.language or _wanted_language(
        name, named, _spoken(item, named, settings.encoding) or header.audio_language
    )
    best = min(tracks, key=lambda track: _closeness(track.language, language))
    if _closeness(best.language, language) == _OTHER:
        raise _other_language(name, best.language, language)
    return best.stream


def _embedded(item: Input, settings: TranscriptSettings, passed: list[InputError]) -> Transcript | None:
    def read() -> Transcript:
        with open_media(item.file) as media:
            events = media._recording.subtitles(_best_track(name, item, media._recording.header, settings))
        if not events:
            raise InputError(name, _NO_TRACK)
        cues = (ass_cue(max(start_s, 0.0), end_s, text) for start_s, end_s, text in events if end_s >= 0)
        return make_transcript(name, lambda: Parsed("embedded", cues, captions=True))

    name = f"{item.file.name} (subtitle track)"
    try:
        return _within_cut(item, ("subtitles", settings.language), read)
    except InputError as error:
        if error.reason != _NO_TRACK:
            passed.append(error)
    return None


def _within_cut(item: Input, key: Hashable, read: Callable[[], Transcript]) -> Transcript:
    """A transcript is on the clock of the whole recording, and is read once for all of its cuts."""
    if item.file.cut is None:
        return read()
    with open_media(item.file) as media:
        cut_s = media.cut_s
    transcript = shared(item.file, key, lambda _: read()) or read()
    if cut_s and transcript.timed:
        return of_cut(transcript, *cut_s)
    if cut_s and PurePosixPath(transcript.name).name.lower().startswith(f"{_stem(item).lower()}."):
        advice = "it is that of the whole recording, and has no times; give each cut's words in a text column"
        raise InputError(transcript.name, _NOT_OF_THE_CUT, advice)
    return transcript
