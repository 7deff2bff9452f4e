"""Addresses on the Hugging Face hub. Files come from its web server, and listings from its API."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Self
from urllib.parse import quote, unquote, urljoin, urlsplit

from shardkit._errors import UsageError
from shardkit._extras import require
from shardkit._storage.errors import (
    CredentialsError,
    DeniedError,
    MissingObjectError,
    RateLimitError,
    StorageError,
    UnreachableError,
    cause_of,
)

_ADDRESS = re.compile(
    r"hf://(?P<root>(?:(?P<kind>dataset|space)s/)?(?P<name>(?!(?:dataset|space)s/)\w[\w.-]*/\w[\w.-]*)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/[^/]+|[^/]+))?)(?:/(?P<path>.*))?",
    re.IGNORECASE | re.DOTALL,
)
_USED_UP = re.compile(r"\br=0\s*;\s*t=(\d{1,9})")  # in a RateLimit header: no requests remain, for so many seconds
_TIMEOUT_S = 60
# obstore would ask ten more times after a 429, and does not show the header that says for how long that is in vain.
_FEW_RETRIES = {
    "max_retries": 2,
    "retry_timeout": timedelta(minutes=3),
    "backoff": {"init_backoff": timedelta(seconds=0.1), "max_backoff": timedelta(seconds=15), "base": 2},
}

Page = tuple[dict[str, int | None], str | None]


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

    def tree_url(self, folder: str, recursive: bool) -> str:
        """The first page of a folder's listing."""
        path = f"/{quote(folder.strip('/'), safe='')}".rstrip("/")
        revision = quote(self.revision, safe="")
        return f"{_endpoint()}/api/{self.kind}s/{self.name}/tree/{revision}{path}?recursive={str(recursive).lower()}"


def tree_page(url: str, where: str) -> Iterator[Page]:
    """The size of each file by its path in the repository, with None for a folder; and the next page's address.

    The hub's own client would start again after an error, and wait for a rate limit without any bound.
    """
    utils, errors = require("huggingface_hub.utils", "remote"), require("huggingface_hub.errors", "remote")
    page: Page = {}, None
    with _explained("list", where):
        answer = utils.get_session().get(url, headers=_token_header(url), timeout=_TIMEOUT_S)
        try:
            utils.hf_raise_for_status(answer)
            sizes = {entry["path"]: entry["size"] if entry["type"] == "file" else None for entry in answer.json()}
            following = answer.links.get("next")
            page = sizes, urljoin(url, following["url"]) if following else None
        except errors.EntryNotFoundError:
            pass
        except (errors.RepositoryNotFoundError, errors.RevisionNotFoundError) as error:
            raise StorageError(
                f"the hub does not give {where} ({cause_of(error)}). Check the name and the revision. If it is private "
                "or gated, accept its terms and set HF_TOKEN"
            ) from None
    yield page


def locate(url: str, where: str, options: dict[str, Any]) -> Iterator[str]:
    """Where a file's rate-limited address leads: mostly to a signed address on another host, which will expire."""
    headers = {"Accept": "*/*"} | (options.get("client_options") or {}).get("default_headers", {})  # and not for Xet
    with _explained("reach", where):
        found = require("huggingface_hub", "remote").get_hf_file_metadata(url, timeout=_TIMEOUT_S, headers=headers)
    yield found.location


@contextmanager
def _explained(verb: str, where: str) -> Iterator[None]:
    try:
        yield
    except StorageError:
        raise
    except Exception as error:  # the HTTP library under the hub's client changes between versions
        answer = getattr(error, "response", None)
        status, headers = getattr(answer, "status_code", 0), getattr(answer, "headers", {})
        wait = _USED_UP.search(headers.get("RateLimit", "")) or re.match(r"(\d{1,9})$", headers.get("Retry-After", ""))
        if status == 429 and wait:
            message = f"cannot {verb} {where}: the hub's rate limit lasts {wait[1]} s more; try again later"
            raise RateLimitError(message, max(int(wait[1]), 1)) from None
        if status == 401 and _token_header(_endpoint()):
            raise CredentialsError(f"the credentials for {where} were refused; check HF_TOKEN", status) from None
        if status in (401, 403):
            raise DeniedError(f"access to {where} is denied ({cause_of(error)}); check HF_TOKEN", status) from None
        if status == 404:
            raise MissingObjectError(f"{where} does not exist; check the address", status) from None
        kind = StorageError if 0 < status < 500 and status not in (408, 429) else UnreachableError
        raise kind(f"cannot {verb} {where}: {cause_of(error)}. Check the network", status) from None


def _endpoint() -> str:
    return os.environ.get("HF_ENDPOINT", "https://huggingface.co").rstrip("/")


def is_on_hub(url: str) -> bool:
    return urlsplit(url)[:2] == urlsplit(_endpoint())[:2]


def _token_header(url: str) -> dict[str, str]:
    token = require("huggingface_hub", "remote").get_token()
    return {"Authorization": f"Bearer {token}"} if token and is_on_hub(url) else {}


def options_for(url: str, options: dict[str, Any]) -> dict[str, Any]:
    """obstore's options. Only the hub is sent HF_TOKEN or the token of `hf auth login`, or the user's own headers."""
    client = dict(options.get("client_options") or {})
    headers = client.pop("default_headers", _token_header(url))
    if not is_on_hub(url):
        return options | {"client_options": client}
    client |= {"default_headers": headers} if headers else {}
    return {"retry_config": _FEW_RETRIES} | options | {"client_options": client}
