import json
import os
import pickle

import pytest

from shardkit._storage.errors import (
    CredentialsError,
    DeniedError,
    MissingBucketError,
    MissingObjectError,
    StorageError,
    UnreachableError,
)
from shardkit._storage.objects import ObjectStore
from shardkit.builders import MachineError

NO_RETRIES = {"retry_config": {"max_retries": 0}}


def xml(code):
    fields = f"<Code>{code}</Code>\n<Message>It&apos;s\nso.</Message><Token-0>hunter2</Token-0>"
    return f'<?xml version="1.0" encoding="UTF-8"?>\n<Error>{fields}</Error>'.encode()


def google_json(code):
    return json.dumps({"error": {"message": "It's so.", "errors": [{"reason": code}]}}, indent=1).encode()


@pytest.mark.parametrize(
    ("status", "code", "body", "kind"),
    [
        (400, "ExpiredToken", xml, CredentialsError),
        (403, "InvalidAccessKeyId", xml, CredentialsError),
        (403, "RequestTimeTooSkewed", xml, CredentialsError),
        (401, "authError", google_json, CredentialsError),
        (403, "AccessDenied", xml, DeniedError),
        (403, "InvalidObjectState", xml, DeniedError),
        (404, "NoSuchBucket", xml, MissingBucketError),
        (503, "SlowDown", xml, UnreachableError),
        (400, "RequestTimeout", xml, UnreachableError),
        (429, "rateLimitExceeded", google_json, UnreachableError),
        (400, "UserProjectMissing", xml, StorageError),
    ],
)
def test_an_error_has_the_services_code_and_message(gcs, status, code, body, kind):
    gcs.fault, gcs.fault_heads = lambda name: (status, body(code)), True
    keys = {"endpoint": gcs.url, "metadata_endpoint": gcs.url, "access_key_id": "dummy", "secret_access_key": "dummy"}
    for store in (ObjectStore("s3://bucket", keys | NO_RETRIES), ObjectStore("gs://bucket", gcs.options | NO_RETRIES)):
        for call in (store.read, store.children, *[store.size] * (kind is not UnreachableError)):
            with pytest.raises(StorageError, match=f"{code}: It's so") as caught:
                call("x")
            error = pickle.loads(pickle.dumps(caught.value))
            assert (type(error), error.status, error.code) == (kind, status, code)
            assert isinstance(error, MachineError) == (kind not in (DeniedError, StorageError))
            assert f"{store.url}/x" in str(error) and "hunter2" not in str(error)


def test_a_web_servers_401_blames_credentials_only_if_some_were_sent(web):
    web.fault = lambda name: 401
    with pytest.raises(DeniedError):
        ObjectStore(web.url).read("x")
    with pytest.raises(CredentialsError, match="401"):
        ObjectStore(web.url, {"client_options": {"default_headers": {"Authorization": "Bearer dummy"}}}).read("x")


def test_a_stamp_follows_an_edit_of_the_same_size(s3, web):
    store, stamps = ObjectStore(s3.url), []
    for data in (b"one", b"two"):
        store.put("x", data)
        stamps += [store.stamp("x"), store.stamp("x")]
    assert stamps[0] == stamps[1] != stamps[2] == stamps[3]
    with pytest.raises(MissingObjectError):
        store.stamp("y")
    with pytest.raises(MissingBucketError):
        ObjectStore(f"{s3.url}-gone").stamp("x")
    (web.folder / "x").write_bytes(os.urandom(3))
    assert ObjectStore(web.url).stamp("x") == ""


def test_children_are_one_level(s3):
    store = ObjectStore(f"{s3.url}/top")
    for name in ("a", "b/c", "b/d/e", "bb/f"):
        store.put(name, name.encode())
    assert store.children() == {"a": 1, "b": None, "bb": None}
    assert store.children("b") == {"c": 3, "d": None}
    assert store.children("a") == store.children("none") == {}
