import hashlib
import json
import pickle
import re
import sys
from datetime import UTC, datetime, timedelta
from urllib.parse import parse_qs

import boto3
import pytest

import shardkit
from shardkit._storage.errors import CredentialsError
from shardkit._storage.objects import ObjectStore
from tests.support.cloud import closed_port, cloud, error  # noqa: F401
from tests.support.datasets import numbered

KEYS = "aws_access_key_id = dummy\naws_secret_access_key = dummy\n"


@pytest.fixture
def server(cloud, monkeypatch, tmp_path):  # noqa: F811
    """Keys come from the profile `work`. A request to any https:// host would end at a closed loopback port."""
    for key in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "GOOGLE_SERVICE_ACCOUNT_KEY"):
        monkeypatch.delenv(key)
    monkeypatch.setenv("AWS_PROFILE", "work")
    monkeypatch.setenv("HTTPS_PROXY", closed_port())
    cloud.objects["x"], cloud.config = b"data", tmp_path / "aws-config"
    return cloud


def in_hours(hours):
    return (datetime.now(UTC) + timedelta(hours=hours)).strftime("%Y-%m-%dT%H:%M:%SZ")


def key_of(request):
    return re.search(r"Credential=(\w+)/", request.headers["Authorization"])[1]


@pytest.mark.parametrize(("scheme", "variable"), [("s3", "AWS"), ("gs", "GOOGLE")])
def test_the_environments_client_options_hold(cloud, monkeypatch, scheme, variable):  # noqa: F811
    behind = closed_port()
    monkeypatch.setenv("AWS_ENDPOINT_URL" if scheme == "s3" else "GOOGLE_BASE_URL", behind)
    monkeypatch.setenv(f"{variable}_PROXY_URL", cloud.url)
    monkeypatch.setenv(f"{variable}_USER_AGENT", "from the environment")
    cloud.objects |= {"x": b"data", "a//b": b""}
    assert ObjectStore(f"{scheme}://bucket").read("x") == b"data"
    assert ObjectStore(f"{scheme}://bucket", {"client_options": {"user_agent": "given"}}).read("x") == b"data"
    assert [request.headers["User-Agent"] for request in cloud.requests] == ["from the environment", "given"]
    assert len(list(ObjectStore(f"{scheme}://bucket").list())) == 2
    assert all(request.target.startswith(behind) for request in cloud.requests)


@pytest.mark.parametrize("best", range(5))
def test_endpoints_rank_as_in_the_aws_tools(server, monkeypatch, best):
    given, s3_variable, variable, service, profile = [*[None] * best, server.url, *[closed_port()] * (4 - best)]
    for name, value in (("AWS_ENDPOINT_URL_S3", s3_variable), ("AWS_ENDPOINT_URL", variable)):
        monkeypatch.setenv(name, value) if value else monkeypatch.delenv(name, raising=False)
    services = f"services = own\n[services own]\ns3 =\n  endpoint_url = {service}\n" if service else ""
    server.config.write_text(f"[profile work]\n{KEYS}endpoint_url = {profile}\n{services}")
    assert boto3.Session().client("s3", endpoint_url=given).meta.endpoint_url == server.url
    assert ObjectStore("s3://bucket", {"endpoint": given} if given else {}).read("x") == b"data"


def test_a_mistyped_profile_is_refused_before_any_request(server):
    server.config.write_text(f"[profile wrok]\n{KEYS}")
    with pytest.raises(CredentialsError, match=r"AWS_PROFILE is 'work'.*aws-config"):
        ObjectStore("s3://bucket").read("x")
    assert not server.requests
    assert (
        ObjectStore("s3://bucket", {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy"}).read("x")
        == b"data"
    )


@pytest.mark.parametrize("kind", ["role", "sso", "process"])
def test_aws_credentials_are_obtained_and_renewed(server, tmp_path, kind):
    valid = tmp_path / "valid"

    def before(request):
        key, expiry = valid.read_text(), in_hours(1)
        if b"Action=AssumeRole" in request.body:
            fields = f"<AccessKeyId>{key}</AccessKeyId><SecretAccessKey>s</SecretAccessKey>"
            fields += f"<SessionToken>t</SessionToken><Expiration>{expiry}</Expiration>"
            result = f"<AssumeRoleResult><Credentials>{fields}</Credentials></AssumeRoleResult>"
            return 200, f"<AssumeRoleResponse>{result}</AssumeRoleResponse>".encode()
        if request.headers["x-amz-sso_bearer_token"] == "dummy":
            found = {"accessKeyId": key, "secretAccessKey": "s", "sessionToken": "t", "expiration": 4 * 10**12}
            return 200, json.dumps({"roleCredentials": found}).encode()
        return None if key_of(request) == key else error(400, "ExpiredToken")

    server.before = before
    program = tmp_path / "keys.py"
    program.write_text(
        f"import json; print(json.dumps(dict(Version=1, AccessKeyId=open({str(valid)!r}).read(), SecretAccessKey='s')))"
    )
    cache = tmp_path / ".aws/sso/cache"
    cache.mkdir(parents=True)
    token = {"accessToken": "dummy", "expiresAt": in_hours(8)}
    (cache / f"{hashlib.sha1(server.url.encode()).hexdigest()}.json").write_text(json.dumps(token))
    server.config.write_text(
        f"[profile base]\n{KEYS}[profile work]\nregion = us-east-1\n"
        + {
            "role": "role_arn = arn:aws:iam::123456789012:role/dummy\nsource_profile = base\n",
            "sso": f"sso_start_url = {server.url}\nsso_region = us-east-1\nsso_account_id = 1\nsso_role_name = dummy\n",
            "process": f"credential_process = {sys.executable} -S {program}\n",
        }[kind]
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("botocore.credentials.SSOProvider._SSO_TOKEN_CACHE_DIR", str(cache))
        for key in ("FIRST", "SECOND"):
            valid.write_text(key)
            assert ObjectStore("s3://bucket").size("x") == 4
            assert key_of(server.requests[-1]) == key


@pytest.mark.parametrize(
    "profile",
    ["credential_process = false", "sso_start_url = none\nsso_region = r\nsso_account_id = 1\nsso_role_name = dummy"],
)
def test_credentials_that_cannot_be_had_are_named(server, profile):
    server.config.write_text(f"[profile work]\n{profile}\n")
    for call in (ObjectStore("s3://bucket").read, ObjectStore("s3://bucket").children):
        with pytest.raises(CredentialsError, match=r"cannot get .*(custom-process|SSO)"):
            call("x")
    assert not server.requests


def test_googles_federated_credentials_are_exchanged_and_renewed(server, tmp_path, monkeypatch):
    subject = tmp_path / "subject"
    account = {
        "type": "external_account",
        "audience": "//iam.googleapis.com/projects/1/locations/global/workloadIdentityPools/dummy/providers/dummy",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": f"{server.url}/token",
        "credential_source": {"file": str(subject)},
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(tmp_path / "account.json"))

    def before(request):
        if request.target == "/token":
            (given,) = parse_qs(request.body.decode())["subject_token"]
            if given == "revoked":
                return 400, b'{"error": "invalid_grant", "error_description": "As it says."}'
            return 200, json.dumps({"access_token": f"for-{given}", "expires_in": 3600}).encode()
        is_valid = request.headers["Authorization"] == f"Bearer for-{subject.read_text()}"
        return None if is_valid else error(401, "AuthenticationRequired")

    server.before = before
    server.objects["a//b"] = b""
    for token in ("first", "second"):
        subject.write_text(token)
        assert ObjectStore("gs://bucket").read("x") == b"data"
    assert len(list(ObjectStore("gs://bucket").list())) == 2
    subject.write_text("revoked")
    with pytest.raises(CredentialsError, match="invalid_grant"):
        ObjectStore("gs://bucket").read("x")


@pytest.mark.parametrize("nested", [False, True])
def test_a_pickle_takes_secrets_from_the_environment_that_has_them(s3, tmp_path, monkeypatch, nested):
    numbered(tmp_path / "d", 3)
    url = s3.upload(tmp_path / "d", "d")
    monkeypatch.setenv("TEAM_BUCKET", "open-sesame")
    options = {"access_key_id": "given-only-here", "secret_access_key": "open-sesame"}
    ds = shardkit.open(url, cache=tmp_path / "cache", storage_options={"config": options} if nested else options)
    pickled = pickle.dumps(shardkit.Loader(ds, 3, shuffle=False))
    assert b"open-sesame" not in pickled and b"given-only-here" in pickled
    again = pickle.loads(pickled)
    assert next(iter(again))["x"].tolist() == [0, 1, 2] and b"open-sesame" not in pickle.dumps(again)
    monkeypatch.delenv("TEAM_BUCKET")
    with pytest.raises(shardkit.ShardkitError, match="the variable TEAM_BUCKET, which is not set"):
        pickle.loads(pickled)
