"""Credentials that obstore cannot get for itself, through its providers for boto3 and google-auth."""

import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path
from typing import Any

from shardkit._errors import ShardkitError
from shardkit._extras import require
from shardkit._storage.errors import CredentialsError, cause_of

_GOOGLE_SCOPES = ["https://www.googleapis.com/auth/cloud-platform"]
_GOOGLE_EXPLICIT = ("service_account", "bearer_token", "credential_provider")


@contextmanager
def obtaining(whose: str) -> Iterator[None]:
    """These libraries raise errors of many kinds, and run the user's own programs."""
    try:
        yield
    except ShardkitError:
        raise
    except Exception as error:
        raise CredentialsError(f"cannot get {whose} credentials: {cause_of(error)}. Log in, or correct them") from None


def aws_provider() -> Any:
    """For single sign-on, assumed roles and `credential_process`."""
    with obtaining("AWS"):
        # boto3 renews credentials 10 to 15 minutes before they expire, and obstore would keep them for 25.
        provider = require("obstore.auth.boto3", "remote").Boto3CredentialProvider(ttl=timedelta(minutes=1))
    provider.refresh_threshold, provider.config = timedelta(0), {}
    return provider


def google_provider(settings: Mapping[str, Any]) -> Any:
    """For federated and impersonated credentials. None for the kinds that obstore reads."""
    if any(key.startswith(_GOOGLE_EXPLICIT) for key in settings):
        return None
    info = google_account(settings)
    return None if info.get("type") in (None, "service_account", "authorized_user") else google_provider_for(info)


def google_account(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The content of the credentials file in use, or nothing if there is none."""
    named = [settings.get(key) for key in ("service_account", "service_account_path", "application_credentials")]
    path = next(filter(None, named), None)
    default = os.path.expanduser("~/.config/gcloud/application_default_credentials.json")
    with obtaining("Google"):
        if "service_account_key" in settings:
            return dict(json.loads(settings["service_account_key"]))
        return dict(json.loads(Path(path or default).read_bytes())) if path or os.path.exists(default) else {}


def google_provider_for(info: Mapping[str, Any]) -> Any:
    with obtaining("Google"):
        return require("obstore.auth.google", "remote").GoogleCredentialProvider(_google_credentials(info))


def _google_credentials(info: Mapping[str, Any]) -> Any:
    if not info:
        return require("google.auth.compute_engine", "remote").Credentials()
    if info.get("type") != "external_account":
        return require("google.auth", "remote").load_credentials_from_dict(info, scopes=_GOOGLE_SCOPES)[0]
    # google-auth's own loader would also ask another service for the project, which storage does not need.
    source = info.get("credential_source", {})
    module = "aws" if "environment_id" in source else "pluggable" if "executable" in source else "identity_pool"
    return require(f"google.auth.{module}", "remote").Credentials.from_info(info, scopes=_GOOGLE_SCOPES)
