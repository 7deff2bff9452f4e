"""COCO's captions, in annotations/ beside a folder of pictures for each split."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from shardkit._failures import InputError
from shardkit.builders._sources.layouts._finder import Finder
from shardkit.builders._sources.layouts._layout import Entry, Layout, Table

_OTHERS = r"(instances|person_keypoints|stuff|panoptic|image_info)_(train|val|test|test-dev|unlabeled)20\d\d\.json"


def _claims(table: Table) -> bool:
    if table.is_named(_OTHERS):
        return table.reads(".jpg")
    if table.media and table.shows(r'"(images|annotations)"\s*:\s*\['):
        with suppress(InputError):
            return any(table.is_media(name) for name, _ in _captions(table.document))
    return False


def _captions(document: Any) -> list[tuple[str, list[str]]]:
    """Each picture's name and captions. Any other document has none."""
    try:
        captions: dict[Any, list[str]] = {image["id"]: [] for image in document["images"]}
        for annotation in document["annotations"]:
            if (caption := annotation["caption"]) is not None:
                captions.get(annotation["image_id"], []).append(caption.strip())
        return [(image["file_name"].strip(), captions[image["id"]]) for image in document["images"]]
    except (TypeError, KeyError, AttributeError):
        return []


def _entries(table: Table) -> Iterator[Entry]:
    if table.is_named(_OTHERS):
        return
    part = table.filename.partition(".")[0].rpartition("_")[2]  # val2017
    finder = Finder(table, "", f"../images/{part}", f"../{part}/{part}", f"../../{part}", f"../../{part}/{part}")
    for position, (name, texts) in enumerate(_captions(table.document)):
        yield Entry(position, finder.path(name), {"text": texts})


LAYOUT = Layout(files=rf".*(captions|annotations).*\.json(\.\w+)?|{_OTHERS}", claims=_claims, entries=_entries)
