"""Walks the folders that a user names, and leaves out those that hold no inputs."""

from collections import deque
from collections.abc import Iterable, Iterator

from shardkit._errors import UsageError
from shardkit._failures import InputError
from shardkit.builders._sources.files import File
from shardkit.builders._sources.finding.names import clean, is_hidden
from shardkit.builders._sources.finding.patterns import is_dataset
from shardkit.builders._sources.finding.tree import Folder
from shardkit.builders._sources.json_records import read_document


class Walker:
    """Visits each folder once, however many arguments or links lead to it.

    skipped: gets what cannot be listed or is missing.
    walked: the folders so far, by location.
    """

    def __init__(self, skipped: list[InputError]) -> None:
        self._skipped = skipped
        self.walked: dict[str, Folder] = {}

    def walk(self, root: Folder, root_prefix: str) -> Iterator[tuple[Folder, str, Iterable[str]]]:
        """(folder, prefix of names, file names) of each folder. Links come last, so a folder keeps its real name."""
        waiting = deque([(root, root_prefix)])
        while waiting:
            folder, prefix = waiting.pop()
            if folder.location in self.walked:
                continue
            self.walked[folder.location] = folder
            try:
                if is_dataset(folder):
                    if not prefix:
                        raise UsageError(f"{clean(folder.location)} is a built dataset; name the files it came from")
                    continue
                files, folders = self._contents(folder, prefix)
            except InputError as error:
                self._skipped.append(InputError(prefix or clean(folder.location), error.reason, error.detail))
                continue
            yield folder, prefix, files
            for name in reversed([name for name in folders if not is_hidden(name)]):
                child = folder.descend(name)
                is_link = child.location != f"{folder.location}{name}/"
                if not folder.lies_in(child):
                    (waiting.appendleft if is_link else waiting.append)((child, f"{prefix}{clean(name)}/"))

    def _contents(self, folder: Folder, prefix: str) -> tuple[Iterable[str], Iterable[str]]:
        """A folder's files and folders or, of a Hugging Face dataset, those that hold its rows."""
        files, folders = folder.listing()
        if "dataset_dict.json" in files:
            return (), folders
        if "state.json" in files and "dataset_info.json" in files:
            state = read_document(file_in(folder, "state.json", prefix + "state.json"), None)
            try:
                listed = {entry["filename"] for entry in state["_data_files"]}
            except (TypeError, KeyError):
                return files, folders
            for name in sorted(map(str, listed.difference(files))):
                self._skipped.append(InputError(prefix + clean(name), "not found", "state.json names it"))
            return [name for name in files if name in listed], ()
        return files, folders


def file_in(folder: Folder, filename: str, name: str) -> File:
    size = folder.size(filename)
    if size is None:
        raise InputError(clean(name), "cannot be read", "it is a broken link, or not a file")
    return File(clean(name), folder.location + filename, size)
