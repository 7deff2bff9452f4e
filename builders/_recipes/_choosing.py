"""What the inputs decide for `video`, `image` and `audio`: which target is stored, and the classes of its labels."""

from typing import Any

from shardkit import UsageError
from shardkit.builders import Census, Job
from shardkit.builders._recipes._labels import classes_of


def chosen_target(found: Census, text_target: str, job: Job) -> Any:
    """`text_target`, which is "captions" or "text", if half of the inputs have texts; or else "label" likewise; or
    "nothing" if none has either."""
    text = text_target.removesuffix("s")
    if found.with_texts and 2 * found.with_texts >= found.inputs:
        if found.with_labels:
            job.note(f"The inputs have {text}s and labels. The {text}s are stored; for labels, --set target=label.")
        return text_target
    if found.doubt:
        raise UsageError(f"{found.doubt}. To store no labels or {text}s, --set target=nothing")
    some = f"{found.with_texts or found.with_labels:,} of the {found.inputs:,} inputs"
    some += f", such as {found.example}" if found.example else ""
    if found.with_labels and 2 * found.with_labels >= found.inputs:
        job.note("The inputs' labels or folders are taken for their classes. If they are not, --set target=nothing.")
        if found.with_texts:
            job.warn(f"Labels are stored, and not the {text}s of {some}. For those, --set target={text_target}.")
        return "label"
    if found.with_texts or found.with_labels:
        what, target = (text, text_target) if found.with_texts else ("label", "label")
        raise UsageError(
            f"there is a {what} for only {some}. Pass --set target=nothing to build them all without, or "
            f"--set target={target} --max-failed 100% to build only those"
        )
    job.note(f"The inputs have no labels or {text}s, so none are stored.")
    return "nothing"


def label_settings(found: Census, classes: tuple[str, ...], multi_label: bool | None, job: Job) -> dict[str, Any]:
    """Those two settings. The inputs decide each that is unset."""
    is_multi = found.multi_label if multi_label is None else multi_label
    if is_multi and multi_label is None:
        job.warn("some inputs have several labels, so `labels` has a 0 or 1 for each class. See multi_label.")
    return {"classes": classes or classes_of(found, job, as_names=is_multi), "multi_label": is_multi}
