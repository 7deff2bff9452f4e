"""The cut of a table's row, applied to precomputed latents or codes by the rules for a sound file."""

from shardkit.builders import Job
from shardkit.builders._recipes._clips import Clip
from shardkit.builders._recipes._types import Array

SLACK_S = 0.5


def cut_frames(clip: Clip, frames: Array, length_s: float, job: Job) -> tuple[Array, tuple[float, float] | None]:
    """The frames of the clip's cut, to the nearest frame, and that cut. It is None if they are all the frames."""
    if clip.cut_s is None:
        return frames, None
    start_s, end_s = clip.cut_s[0], length_s if clip.cut_s[1] == float("inf") else clip.cut_s[1]
    misfit_s = abs(end_s - start_s - length_s)
    if start_s and misfit_s <= SLACK_S and misfit_s < end_s - length_s:
        job.count("precomputed frames taken whole, since they last as long as their cut")
        return frames, None
    if start_s >= length_s or end_s > length_s + SLACK_S:
        clip.fail(
            "a cut outside the frames",
            f"it is from {start_s:g} to {end_s:g} s, and the {len(frames):,} frames last {length_s:.2f} s. Check "
            "their rate. Times are seconds, unless their column ends in _ms. To take all frames, rename the columns",
        )
    first, stop = (min(round(time_s * len(frames) / length_s), len(frames)) for time_s in (start_s, end_s))
    if first == stop:
        clip.fail("a cut shorter than a frame", f"it is from {start_s:g} to {end_s:g} s")
    if stop - first == len(frames):
        return frames, None
    job.count("clips cut from precomputed frames")
    return frames[first:stop], (start_s, min(end_s, length_s))
