"""The Hugging Face hub's listing and file addresses on loopback, for the repositories in a folder.

As on the hub, a file's address redirects to another host, and listings come in pages.
"""

import hashlib
import json
import math
import re
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

from tests.support.web import serve

_ADDRESS = re.compile(r"(/api)?/datasets/([^/]+/[^/]+)/(?:tree|resolve)/([^/]+)(?:/([^/].*))?")
_MODEL_FILE = re.compile(r"/([^/]+/[^/]+)/resolve/([^/]+)/(.+)")
_MODEL = re.compile(r"/api/models/([^/]+/[^/]+)(?:/revision/([^/]+))?")
_PAGE = 3


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *arguments):
        pass

    def do_GET(self):
        address, server = urlsplit(self.path), self.server
        if found := _MODEL_FILE.fullmatch(address.path) or _MODEL.fullmatch(address.path):
            return self.answer_for_model(*found.groups())
        if not (found := _ADDRESS.fullmatch(address.path)):
            return self.answer(400)
        kind = "api" if found[1] else "resolve"
        server.asked.append(kind)
        if (limit := server.limit(kind)) is not None:
            server.limited_until[kind] = time.monotonic() + limit
        if (left_s := server.limited_until.get(kind, 0) - time.monotonic()) > 0:
            server.refused.append(kind)
            return self.answer(429, {"RateLimit": f'"{kind}";r=0;t={math.ceil(left_s)}'})
        repository = server.folder / found[2] / unquote(found[3])
        path = repository / unquote(found[4] or "")
        if not repository.parent.exists() or self.headers["Authorization"] != f"Bearer {server.token}":
            return self.answer(401, {"X-Error-Code": "RepoNotFound"})
        if not repository.exists():
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if address.path.endswith("/") or not (path.is_dir() if found[1] else path.is_file()):
            return self.answer(404, {"X-Error-Code": "EntryNotFound"})
        if not found[1]:
            location = f"{server.files.url}/{quote(str(path.relative_to(server.folder)))}?Signature=a%2Bb~"
            return self.answer(302, {"Location": location})
        query = {key: values[0] for key, values in parse_qs(address.query).items()}
        paths, start = (
            sorted(path.glob("**/*" if query["recursive"].lower() == "true" else "*")),
            int(query.get("cursor", 0)),
        )
        entries = [
            {
                "type": "file" if each.is_file() else "directory",
                "oid": "0",
                "size": each.stat().st_size,
                "path": str(each.relative_to(repository)),
            }
            for each in paths[start : start + _PAGE]
        ]
        following = f'<{server.url}{address.path}?recursive={query["recursive"]}&cursor={start + _PAGE}>; rel="next"'
        return self.answer(200, {"Link": following} if paths[start + _PAGE :] else {}, json.dumps(entries).encode())

    do_HEAD = do_GET

    def answer_for_model(self, name, revision, filename=None):
        self.server.asked.append("resolve" if filename else "api")
        commit = (self.server.folder / name / (revision or "main")).resolve()
        if not commit.exists():
            return self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        if not filename:
            return self.answer(200, {}, json.dumps({"id": name, "sha": commit.name}).encode())
        if not (commit / filename).is_file():
            return self.answer(404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": commit.name})
        data = (commit / filename).read_bytes()
        return self.answer(200, {"ETag": hashlib.sha1(data).hexdigest(), "X-Repo-Commit": commit.name}, data)

    def answer(self, status, headers=(), data=b""):
        self.send_response(status)
        for key, value in {"Content-Length": len(data), **dict(headers)}.items():
            self.send_header(key, value)
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")


@contextmanager
def serve_hub(folder, token):
    """A repository's files lie in `folder`/OWNER/NAME/REVISION. `files` is the server that they come from.
    A model's REVISION is a commit's hash, or a link to one, such as `main`.

    `asked` and `refused` list requests, as "api" or "resolve". `limit`, a function of that, may be replaced: it gives
    None, or the seconds of a rate limit that starts with this request.
    """
    with serve(folder) as files, ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.folder, server.files, server.token = folder, files, token
        server.asked, server.refused, server.limited_until, server.limit = [], [], {}, lambda kind: None
        server.url = f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True)
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()


def use_hub(monkeypatch, url):
    """Sends this process's requests for models to `url`. The clients read HF_ENDPOINT only once, and keep it."""
    import huggingface_hub

    monkeypatch.setenv("HF_TOKEN", "dummy")
    monkeypatch.setattr("huggingface_hub.hf_api.api.endpoint", url)
    monkeypatch.setattr("transformers.utils.hub._hf_api", huggingface_hub.HfApi(url), raising=False)
    monkeypatch.setattr("huggingface_hub.constants.ENDPOINT", url)
    template = url + "/{repo_id}/resolve/{revision}/{filename}"
    monkeypatch.setattr("huggingface_hub.constants.HUGGINGFACE_CO_URL_TEMPLATE", template)
