"""What a failed request means, read from obstore's exception and the service's answer in it."""

import html
import json
import re
from contextlib import suppress

from shardkit._errors import MachineError, ShardkitError
from shardkit._extras import require

_CREDENTIAL_CODES = {
    "AuthenticationRequired",
    "ExpiredToken",
    "ExpiredTokenException",
    "InvalidAccessKeyId",
    "InvalidAuthentication",
    "InvalidIdentityToken",
    "InvalidSecurity",
    "InvalidToken",
    "RequestExpired",
    "RequestTimeTooSkewed",
    "SignatureDoesNotMatch",
    "TokenRefreshRequired",
}
# These pass with time, although S3 sends some of them with status 200, 400 or 409.
_PASSING_CODES = {"ConditionalRequestConflict", "InternalError", "OperationAborted", "RequestTimeout", "SlowDown"}
_NO_CREDENTIALS = re.compile(r"External \w+ credential provider|token request|/latest/(api/token|meta-data)")


class StorageError(ShardkitError):
    """status: of the HTTP answer, or 0 without one. code: the service's name for the error, or ""."""

    def __init__(self, message: str, status: int = 0, code: str = "") -> None:
        super().__init__(message)
        self.status, self.code = status, code


class MissingObjectError(StorageError):
    """There is no such file."""


class MissingBucketError(StorageError, MachineError):
    """There is no such bucket, which is no fault of one file in it."""


class ObjectExistsError(StorageError):
    """An exclusive `put` found a file of that name."""


class DeniedError(StorageError):
    """Valid credentials do not allow it. Without the right to list, S3 says this of a missing file too."""


class CredentialsError(StorageError, MachineError):
    """The credentials have expired, are invalid or cannot be obtained, or the clock is wrong."""


class UnreachableError(StorageError, MachineError):
    """The network or the server failed, and retrying did not help. It may still pass."""


class RateLimitError(UnreachableError):
    """The service takes no more requests for `wait_s` seconds."""

    def __init__(self, message: str, wait_s: float = 0.0) -> None:
        super().__init__(message, 429)
        self.wait_s = wait_s


class CutShortError(UnreachableError):
    """An answer broke off. obstore retries requests, but resumes answers only from servers that send an ETag."""


def cause_of(error: Exception | str) -> str:
    """The first line of a text, without secrets from an address or control codes from a server."""
    line = re.sub(r"(https?://)(?:[^\s/@]*@)?([^\s?]*)\S*", r"\1\2", str(error).partition("\n")[0])
    return "".join(c for c in line[:400] if c.isprintable()).rstrip(" .:")


def explain(error: Exception, where: str, anonymous: bool = False) -> StorageError:
    """anonymous: a web server was sent no credentials, so its 401 does not say that they are bad."""
    errors = require("obstore.exceptions", "remote")
    text = str(error).partition("\n\nDebug source:")[0]
    answer = re.search(r"Server returned (?:non-2xx status code: ((\d+)[^:]*)|error response):(.*)", text, re.DOTALL)
    status, code, cause = 0, "", cause_of(text)
    if answer:
        status, (code, message) = int(answer[2] or 200), _code_and_message(answer[3].strip())
        cause = cause_of(": ".join(filter(None, (f"HTTP {answer[1] or 200}", code, " ".join(message.split())))))
    elif refused := re.search(r"DeleteObjects request failed .*\(code: (\w+)\)", text):
        status, code = 200, refused[1]

    def made(kind: type[StorageError], message: str) -> StorageError:
        return kind(message, status, code)

    if code == "RequestTimeTooSkewed":
        return made(CredentialsError, f"cannot use {where}: {cause}. Set this machine's clock")
    if code in _CREDENTIAL_CODES or (status == 401 and not anonymous):
        return made(CredentialsError, f"the credentials for {where} were refused: {cause}. Renew or correct them")
    if code == "NoSuchBucket":
        return made(MissingBucketError, f"the bucket of {where} does not exist ({cause}); check the address")
    if code in _PASSING_CODES or status in (408, 429) or status >= 500:
        return made(UnreachableError, f"cannot reach {where}: {cause}. The service is busy or down; try again later")
    if _NO_CREDENTIALS.search(text.partition("Server returned")[0]):
        return made(CredentialsError, f"cannot get credentials for {where}: {cause}. Log in, or correct them")
    if isinstance(error, FileNotFoundError) or status == 404:
        return made(MissingObjectError, f"{where} does not exist; check the address")
    if isinstance(error, errors.AlreadyExistsError | errors.PreconditionError):
        return made(ObjectExistsError, f"{where} exists already")
    if status in (401, 403) or code == "AccessDenied":
        return made(DeniedError, f"access to {where} is denied; check the credentials and the address ({cause})")
    if "Received redirect" in cause or code == "AuthorizationHeaderMalformed":
        return made(StorageError, f"cannot reach {where}: {cause}. For S3, set AWS_REGION to the bucket's region")
    if isinstance(error, errors.GenericError) and not status:
        kind = CutShortError if "list response" in cause else UnreachableError
        return made(kind, f"cannot reach {where}: {cause}. Check the address and the network")
    return made(StorageError, f"cannot use {where}: {cause}")


def _code_and_message(body: str) -> tuple[str, str]:
    """From the XML of S3 and GCS, or from Google's JSON. The rest of an answer can repeat a token."""
    with suppress(ValueError, LookupError, TypeError, AttributeError, RecursionError):
        found = json.loads(body)["error"]
        code = found.get("errors", [{}])[0].get("reason") or found.get("status", "")
        return cause_of(code), str(found.get("message", ""))
    code, message = (re.search(f"<{tag}>([^<]*)</{tag}>", body) for tag in ("Code", "Message"))
    if code:
        return cause_of(code[1]), html.unescape(message[1]) if message else ""
    return "", "" if body.startswith(("<", "{")) else body
