"""Addresses on the Hugging Face hub. Files come from its web server, and listings from its API."""

import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import quote, unquote

from shardkit._errors import UsageError, require
from shardkit._storage.errors import DeniedError, StorageError, UnreachableError, cause_of

_ADDRESS = re.compile(
    r"hf://(?P<root>(?:(?P<kind>dataset|space)s/)?(?P<name>(?!(?:dataset|space)s/)\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/(?P<path>.*))?",
    re.IGNORECASE | re.DOTALL,
)


@dataclass(frozen=True)
class HubAddress:
    """hf://datasets/OWNER/NAME@REVISION/PATH. `root` is the address of the repository, with its last slash."""

    root: str
    kind: str
    name: str
    revision: str
    path: str

    @classmethod
    def parse(cls, url: str) -> Self:
        found = _ADDRESS.fullmatch(url)
        if found is None:
            raise UsageError(f"cannot use {url!r}: give hf://datasets/OWNER/NAME, and then any @REVISION and /PATH")
        revision = unquote(found["revision"] or "main")
        revision = "refs/convert/parquet" if revision == "~parquet" else revision  # the hub's own conversion
        return cls(
            f"hf://{found['root']}/", (found["kind"] or "model").lower(), found["name"], revision, found["path"] or ""
        )

    @property
    def files_url(self) -> str:
        """What the paths of the repository's files follow."""
        kind = "" if self.kind == "model" else f"{self.kind}s/"
        return f"{_endpoint()}/{kind}{self.name}/resolve/{quote(self.revision, safe='')}"

    def tree(self, folder: str, recursive: bool) -> Iterator[dict[str, int | None]]:
        """One page with the size of each file under a folder, by its path in the repository. A folder has None."""
        hub, errors = require("huggingface_hub", "remote"), require("huggingface_hub.errors", "remote")
        where = self.root + folder
        try:
            entries = hub.HfApi(_endpoint()).list_repo_tree(
                self.name, folder.strip("/") or None, recursive=recursive, revision=self.revision, repo_type=self.kind
            )
            page = {entry.path: getattr(entry, "size", None) for entry in entries}
        except errors.EntryNotFoundError:
            page = {}
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            raise StorageError(
                f"the hub does not give {where} ({cause_of(error)}). Check the name and the revision. If it is private "
                "or gated, accept its terms and set HF_TOKEN"
            ) from None
        except Exception as error:  # the HTTP library under the hub's client changes between versions
            status = getattr(getattr(error, "response", None), "status_code", 0)
            if status in (401, 403):
                raise DeniedError(f"access to {where} is denied ({cause_of(error)}); check HF_TOKEN", status) from None
            kind = StorageError if 0 < status < 500 and status not in (408, 429) else UnreachableError
            raise kind(f"cannot list {where}: {cause_of(error)}. Check the network", status) from None
        yield page


def _endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


def with_token(options: dict[str, Any]) -> dict[str, Any]:
    """obstore's options, with HF_TOKEN or the token of `hf auth login`. A redirect to another host is not sent it."""
    token = require("huggingface_hub", "remote").get_token()
    headers = {"default_headers": {"Authorization": f"Bearer {token}"}} if token else {}
    return options | {"client_options": headers | (options.get("client_options") or {})}
