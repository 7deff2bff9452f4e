"""Lists a bucket without obstore, which refuses a whole page for one key such as "a//b".

S3 and GCS answer the same request, ListObjectsV2.
"""

import ssl
from collections.abc import Iterator, Mapping
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.parse import quote, unquote_plus, urlencode
from urllib.request import HTTPSHandler, ProxyHandler, Request, build_opener, proxy_bypass_environment  # type: ignore[attr-defined]
from xml.etree import ElementTree

from shardkit._extras import require
from shardkit._storage.clients import Connection
from shardkit._storage.credentials import aws_provider, google_account, google_provider_for, obtaining
from shardkit._storage.errors import CutShortError, cause_of
from shardkit._storage.settings import environment, is_true

_SILENCE_S = 60


def raw_pages(
    connection: Connection, folder: str, after: str = "", delimiter: str = ""
) -> Iterator[tuple[dict[str, int], list[str]]]:
    """For each page, the sizes by key and the folders. As in obstore, a final slash is dropped."""
    settings = environment(connection.scheme) | connection.options
    query = {"list-type": "2", "encoding-type": "url", "prefix": folder and f"{folder}/", "delimiter": delimiter}
    position = {"start-after": after}
    while True:
        text = urlencode({key: value for key, value in (query | position).items() if value}, quote_via=quote)
        request = (_s3_request if connection.scheme == "s3" else _gcs_request)(connection.root, text, settings)
        page = _fetch(request, connection.options["client_options"])
        decode = unquote_plus if page.findtext("{*}EncodingType") == "url" else str
        files = {
            decode(entry.findtext("{*}Key", "")).removesuffix("/"): int(entry.findtext("{*}Size", ""))
            for entry in page.iterfind("{*}Contents")
        }
        yield files, [decode(entry.text or "")[:-1] for entry in page.iterfind("{*}CommonPrefixes/{*}Prefix")]
        if not (token := page.findtext("{*}NextContinuationToken")):
            return
        position = {"continuation-token": token}


def _s3_request(bucket: str, query: str, settings: Mapping[str, Any]) -> Request:
    region = settings.get("region") or settings.get("default_region") or "us-east-1"
    url = settings.get("endpoint", f"https://s3.{region}.amazonaws.com").rstrip("/")
    if not ("endpoint" in settings and is_true(settings.get("virtual_hosted_style_request"))):
        url += f"/{bucket}"
    headers = {"x-amz-request-payer": "requester"} if is_true(settings.get("request_payer")) else {}
    request = require("botocore.awsrequest", "remote").AWSRequest("GET", f"{url}?{query}", headers)
    if not is_true(settings.get("skip_signature")):
        with obtaining("AWS"):
            provider = settings.get("credential_provider")
            keys = provider() if provider else settings if "access_key_id" in settings else aws_provider()()
            token = keys.get("session_token") or keys.get("token")
            credentials = require("botocore.credentials", "remote").Credentials(
                keys["access_key_id"], keys["secret_access_key"], token
            )
        require("botocore.auth", "remote").S3SigV4Auth(credentials, "s3", region).add_auth(request)
    return Request(request.url, headers=dict(request.headers))


def _gcs_request(bucket: str, query: str, settings: Mapping[str, Any]) -> Request:
    account, token = google_account(settings), settings.get("bearer_token")
    if not (token or is_true(settings.get("skip_signature")) or account.get("disable_oauth")):
        with obtaining("Google"):
            token = (settings.get("credential_provider") or google_provider_for(account))()["token"]
    url = settings.get("base_url") or account.get("gcs_base_url") or "https://storage.googleapis.com"
    return Request(f"{url}/{bucket}?{query}", headers={"Authorization": f"Bearer {token}"} if token else {})


def _fetch(request: Request, options: Mapping[str, Any]) -> ElementTree.Element:
    tls = ssl.create_default_context()
    if certificate := options.get("root_certificate"):
        tls.load_verify_locations(cadata=certificate.decode() if isinstance(certificate, bytes) else certificate)
    if is_true(options.get("allow_invalid_certificates")):
        tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    proxies = None
    if proxy := options.get("proxy_url"):
        excluded = proxy_bypass_environment(request.host, {"no": options.get("proxy_excludes", "")})
        proxies = {} if excluded else {"http": proxy, "https": proxy}
    try:
        with build_opener(ProxyHandler(proxies), HTTPSHandler(context=tls)).open(request, timeout=_SILENCE_S) as answer:
            return ElementTree.fromstring(answer.read())
    except HTTPError as error:  # in obstore's words, which `explain` reads
        body = error.read().decode(errors="replace")
        raise OSError(f"Server returned non-2xx status code: {error.code}: {body}") from None
    except (OSError, HTTPException, ElementTree.ParseError) as error:
        raise CutShortError(cause_of(error)) from None
