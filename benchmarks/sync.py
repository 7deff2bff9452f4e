"""How well `reserve` measures the offset of a transcript, and what that costs.

python -m benchmarks.sync TALKS
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

from benchmarks.common import cpu_seconds, machine, scratch, shared_folder, table
from shardkit.builders import Accepts, InputError, Job, build, media, text
from shardkit.builders._recipes._sync import Loudness, moved
from shardkit.builders._sources.finding import find

RATE = 22050
SHIFTS_S = [sign * shift for shift in (0.5, 0.77, 1.5, 3.0, 5.0) for sign in (1, -1)]
ACCEPTS = Accepts(media.VIDEO_SUFFIXES | media.AUDIO_SUFFIXES, text.TRANSCRIPT_SUFFIXES)


def measured(*folders: Path) -> list[tuple[str, Loudness, list[text.Word], float]]:
    """The name, loudness, words and duration for each timed transcript, and not only a file's best."""
    found = []
    for item in (item for source in find(list(map(str, folders)), ACCEPTS).sources for item in source.inputs()):
        for sidecar in item.sidecars:
            try:
                with media.open_media(item.file) as opened:
                    alone = replace(item, sidecars=(sidecar,), columns={})
                    words = text.timed_words(alone, text.TranscriptSettings(), Job(""), opened.duration_s)
                    loudness = Loudness(RATE)
                    list(loudness.listen(opened.audio(RATE)))
                    found.append((item.name, loudness, words, opened.duration_s))
            except InputError:
                continue
    return found


def share_of_build(talks: Path) -> float:
    """The CPU time of the measurement alone, on blocks that are decoded already, over that of a whole build."""
    with scratch() as folder:
        build(talks, folder / "warm", limit=1, workers=0)
        start = cpu_seconds()
        build(talks, folder / "out", workers=0)
        whole = cpu_seconds() - start
    own = 0.0
    for item in (item for source in find([str(talks)], ACCEPTS).sources for item in source.inputs()):
        with media.open_media(item.file) as opened:
            words = text.timed_words(item, text.TranscriptSettings(), Job(""), opened.duration_s)
            blocks = list(opened.audio(RATE))
        start, loudness = time.process_time(), Loudness(RATE)
        list(loudness.listen(blocks))
        loudness.sync_of(words)
        own += time.process_time() - start
    return own / whole


def main(talks: Path) -> None:
    print(machine())
    made, corpus = measured(talks), measured(*(shared_folder() / "corpus" / name for name in ("video", "speech")))
    shifted = [
        (shift_s, loudness.sync_of(moved(words, -shift_s, duration_s)))
        for _, loudness, words, duration_s in made
        for shift_s in SHIFTS_S
    ]
    true = [loudness.sync_of(words) for _, loudness, words, _ in corpus]
    unrelated = [loudness.sync_of(words) for a, loudness, _, _ in corpus + made for b, _, words, _ in corpus if a != b]
    table(
        ["", "Cases", "Sure", "Result"],
        [
            [
                "Shifted talks",
                len(shifted),
                sum(sync.is_sure for _, sync in shifted),
                f"worst error {max(abs(sync.offset_s - shift_s) for shift_s, sync in shifted):.2f} s, "
                f"lowest confidence {min(sync.confidence for _, sync in shifted):.2f}",
            ],
            [
                "The corpus as it is",
                len(true),
                sum(sync.is_sure for sync in true),
                f"{sum(sync.is_sure and abs(sync.offset_s) > 0.5 for sync in true)} alarms",
            ],
            [
                "Another file's transcript",
                len(unrelated),
                sum(sync.is_sure for sync in unrelated),
                f"highest confidence {max(sync.confidence for sync in unrelated):.2f}",
            ],
        ],
    )
    print(f"The measurement is {share_of_build(talks):.1%} of the build's CPU time.")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
