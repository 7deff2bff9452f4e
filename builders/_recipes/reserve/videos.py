"""One captioned video, as rows and a remainder."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from shardkit.builders import Input, InputError, Job, Piece, Row
from shardkit.builders._recipes._clips import cut_origin
from shardkit.builders._recipes._spool import Spool
from shardkit.builders._recipes._sync import in_step
from shardkit.builders._recipes.reserve.mel import VideoMels
from shardkit.builders._recipes.reserve.pictures import VideoFrames
from shardkit.builders._recipes.reserve.rows import FRONT_CHANCE, Segment, Video, make_row
from shardkit.builders._recipes.reserve.segments import END_MARGIN_S, SegmentSpan, cut_segments
from shardkit.builders._recipes.reserve.settings import ReserveSettings
from shardkit.builders._recipes.reserve.vocabulary import Vocabulary
from shardkit.builders.media import Media, open_media
from shardkit.builders.text import Word, find_transcript, timed_words, video_info

TOO_SHORT = "too short for a segment"
_HEADER_CHARACTERS = 200_000  # far more than the tokens of a header spell
_META_KEYS = ("channel_id", "view_count", "average_rating", "upload_date", "categories")


@contextmanager
def open_video(item: Input, job: Job | None = None) -> Iterator[Media]:
    with open_media(item.file, job) as media:
        if not media.has_video:
            raise InputError(item.name, "no video")
        if not media.has_audio:
            raise InputError(item.name, "no audio")
        yield media


def holdout_group(item: Input, info: Mapping[str, Any], job: Job) -> str | None:
    """The video's id where it is known, so that two downloads of one video share a split."""
    return item.group_or(str(info.get("id") or "")) if job.holdout else None


def load_video(item: Input, settings: ReserveSettings, vocabulary: Vocabulary, job: Job) -> Iterator[Row | Piece]:
    with open_video(item, job) as media, Spool() as spool:
        words = timed_words(item, settings, job, media.duration_s)
        # The segments follow the words, so the sound waits until those are in step with it.
        heard, sound = spool.tee(media.audio(settings.sample_rate, channel=settings.channel))
        words, sync = in_step(item, settings, job, media.duration_s, words, heard, settings.sample_rate)
        job.count("videos whose sync could not be measured", not sync.is_sure)
        spans = _spans(item, words, media.duration_s, settings, job)
        info = video_info(item, settings.encoding)
        video, group = _video(item, info, vocabulary), holdout_group(item, info, job)
        ids = vocabulary.encode_words([word.text for word in words], job)
        mels = VideoMels(sound, spans, settings, spool)
        about = sync.origin() | cut_origin(media.cut_s)
        frames = VideoFrames(media, [(span.start_s + span.end_s) / 2 for span in spans], settings, spool)

        def segment(video: Video, index: int) -> Segment:
            start_s, end_s, speed, indices = spans[index]
            tokens = np.array([token for i in indices for token in ids[i]], vocabulary.dtype)
            middles_s = [(words[i].start_s + words[i].end_s) / 2 for i in indices for _ in ids[i]]
            token_s = ((np.array(middles_s) - start_s) / speed).astype(np.float32)
            said = [_describe(words[i]) for i in indices]
            origin = {"source": item.name, "start_s": start_s, "end_s": end_s, "speed": speed, "words": said}
            return Segment(video, frames.get(index, job.rng), *mels.get(index), tokens, token_s, origin | about)

        runs = _intact_runs(item, frames.are_intact, job)
        for run in runs:
            # The model assumes that a video's segments adjoin, so those after a gap count as another video.
            part = video if run is runs[0] else replace(video, key=f"{video.key} from segment {run[0]}")
            # Each whole row comes off the front or the back, which leaves the remainder somewhere between.
            size = settings.num_segments
            rows, spare = divmod(len(run), size)
            front = int(job.rng.binomial(rows, FRONT_CHANCE)) * size
            for first in (*range(0, front, size), *range(front + spare, len(run), size)):
                yield make_row([segment(part, index) for index in run[first : first + size]], settings, group)
            if spare:
                yield Piece([segment(part, index) for index in run[front : front + spare]], group)


def _intact_runs(item: Input, are_intact: Sequence[bool], job: Job) -> list[list[int]]:
    """The numbers of each run of segments whose frames are not damaged."""
    runs = [list(run) for is_intact, run in groupby(range(len(are_intact)), are_intact.__getitem__) if is_intact]
    if not runs:
        raise InputError(item.name, "damaged", "none of its segments' frames can be decoded; fetch or export it again")
    job.drop("segments whose frame is damaged", are_intact.count(False))
    return runs


def survey_video(item: Input, settings: ReserveSettings) -> tuple[float, str]:
    """About how many rows a video gives, and where its words come from. Decodes nothing and runs no model."""
    with open_video(item) as media:
        duration_s = media.duration_s
    transcript, job = find_transcript(item, settings), Job(item.name)
    segments = max(duration_s - END_MARGIN_S, 0) // settings.segment_seconds
    if settings.transcribe and not (transcript and (transcript.timed or settings.align)):
        return segments / settings.num_segments, f"to be transcribed by {settings.transcribe}"
    if settings.align and transcript and not transcript.word_timed:
        return segments / settings.num_segments, f"{transcript.name}, to be aligned by {settings.align}"
    words = timed_words(item, settings, job, duration_s)
    segments = len(_spans(item, words, duration_s, settings, job))
    return segments / settings.num_segments, transcript.name if transcript else ""


def _spans(
    item: Input, words: Sequence[Word], duration_s: float, settings: ReserveSettings, job: Job
) -> list[SegmentSpan]:
    spans = cut_segments([(word.start_s, word.end_s) for word in words], duration_s, settings, job.rng)
    if not spans:
        detail = (
            f"it lasts {duration_s:.1f} s, and its first word is at {words[0].start_s:.1f} s; a segment takes "
            f"{settings.segment_seconds:g} s from about there, and ends {END_MARGIN_S:g} s before the video"
        )
        raise InputError(item.name, TOO_SHORT, detail)
    job.drop("words after a video's last whole segment", len(words) - sum(len(span.words) for span in spans))
    job.count("segments played faster than 1x", sum(span.speed > 1 for span in spans))
    return spans


def _video(item: Input, info: Mapping[str, Any], vocabulary: Vocabulary) -> Video:
    title = info.get("title", "")
    texts = [title, info.get("description", ""), ", ".join(info.get("tags", ()))]
    meta = json.dumps({key: info[key] for key in _META_KEYS if key in info})
    header = vocabulary.header(*vocabulary.tokenizer.encode([" ".join(t[:_HEADER_CHARACTERS].split()) for t in texts]))
    return Video(item.name, info.get("id") or PurePosixPath(item.file.name).stem, title, meta, header)


def _describe(word: Word) -> dict[str, Any]:
    start_s, end_s = round(word.start_s, 3), round(word.end_s, 3)
    return {"text": word.text, "start_s": start_s, "end_s": end_s, "estimated": word.estimated}
