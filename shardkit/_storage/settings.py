"""obstore's settings, from the user's options, the environment and the AWS tools' files, in that order."""

import configparser
import os
import re
from collections.abc import Mapping
from typing import Any

from shardkit._storage.credentials import aws_provider, google_provider
from shardkit._storage.errors import CredentialsError

# obstore's limit of 30 s covers a whole answer, which a large shard outlasts. Only silence counts here.
_CLIENT_DEFAULTS = {"timeout": "24h", "read_timeout": "60s"}
_CLIENT_KEYS = re.compile(
    r"allow_http|allow_invalid_certificates|disable_system_certificates|(connect_|read_)?timeout|default_content_type"
    r"|http[12]_\w+|pool_\w+|proxy_(url|ca_certificate|excludes)|randomize_addresses|user_agent"
)
_AWS_CREDENTIALS = ("access_key_id", "web_identity_token_file", "container_credentials", "credential_provider")
_AWS_KEYS = ("aws_access_key_id", "aws_secret_access_key", "aws_session_token")
_AWS_RENEWED = {"role_arn", "sso_session", "sso_start_url", "credential_process", "login_session"}
_PREFIXES = {"s3": "aws_", "gs": "google_"}


def is_true(value: object) -> bool:
    return str(value).lower() in ("1", "true", "on", "yes", "y")


def environment(scheme: str) -> dict[str, str]:
    """The variables for one service, named as options are."""
    if scheme not in _PREFIXES:
        return {}
    prefix = _PREFIXES[scheme].upper()
    return {key[len(prefix) :].lower(): value for key, value in os.environ.items() if key.startswith(prefix) and value}


def plain(scheme: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """obstore takes each option in several spellings, and also inside `config`."""
    options = {**given.get("config", {}), **given}
    options.pop("config", None)
    return {key.lower().removeprefix(_PREFIXES.get(scheme, "")): value for key, value in options.items()}


def aws_files() -> list[str]:
    return [
        os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config")),
        os.path.expanduser(os.environ.get("AWS_SHARED_CREDENTIALS_FILE", "~/.aws/credentials")),
    ]


def resolve(scheme: str, root: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keywords for obstore's store."""
    options, variables = plain(scheme, given), environment(scheme)
    if scheme == "s3":
        options = _with_aws_profile(options, variables)
    elif scheme == "gs" and (provider := google_provider(variables | options)):
        options["credential_provider"] = provider
    addresses = [root, *(value for key, value in (variables | options).items() if re.search("endpoint|url", key))]
    # Given any client options, obstore drops those of the environment.
    options["client_options"] = {
        "allow_http": any(str(address).lower().startswith("http://") for address in addresses),
        **_CLIENT_DEFAULTS,
        **{key: value for key, value in variables.items() if _CLIENT_KEYS.fullmatch(key)},
        **(options.get("client_options") or {}),
    }
    return options


def _has_credentials(settings: Mapping[str, Any]) -> bool:
    return is_true(settings.get("skip_signature")) or any(key.startswith(_AWS_CREDENTIALS) for key in settings)


def _with_aws_profile(given: dict[str, Any], variables: dict[str, str]) -> dict[str, Any]:
    """Adds what `aws configure` saved, and the AWS tools' switch for instance metadata. obstore knows of neither."""
    options, known = dict(given), variables | given
    profile = _aws_profile(variables.get("profile", variables.get("default_profile")), not _has_credentials(given))
    names = ("endpoint_url_s3", "endpoint_url", "endpoint")
    endpoints = [*(options.pop(name, None) for name in names), *map(variables.get, names)]
    if not is_true((profile | variables).get("ignore_configured_endpoint_urls")):
        endpoints += map(profile.get, names)
    if endpoint := next(filter(None, endpoints), None):
        options["endpoint"] = endpoint
        if "endpoint_url_s3" in variables:  # obstore would prefer the variable to `endpoint`
            options["aws_endpoint_url_s3"] = endpoint
    if "region" in profile and not known.keys() & {"region", "default_region"}:
        options["region"] = profile["region"]
    if _has_credentials(known):
        return options
    if profile.keys() & _AWS_RENEWED:
        options["credential_provider"] = aws_provider()
    elif "aws_access_key_id" in profile:
        options |= {key.removeprefix("aws_"): profile[key] for key in _AWS_KEYS if key in profile}
    elif is_true(variables.get("ec2_metadata_disabled")):
        options["skip_signature"] = True
    return options


def _aws_profile(name: str | None, needed: bool) -> dict[str, str]:
    name, files = name or "default", aws_files()
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    try:
        parser.read(files, encoding="utf-8-sig")
    except (configparser.Error, UnicodeError):
        if needed:
            raise CredentialsError(f"cannot parse {' or '.join(files)}; correct the file") from None
        return {}
    sections = [parser[title] for title in (f"profile {name}", f'profile "{name}"', name) if title in parser]
    if needed and not sections and name != "default":
        raise CredentialsError(f"AWS_PROFILE is {name!r}, but there is no such profile in {' or '.join(files)}")
    profile = {key: value for section in sections for key, value in section.items()}
    if "services" in profile:
        title = f"services {profile['services']}"
        if title not in parser:
            raise CredentialsError(f"the AWS profile {name!r} refers to [{title}], which {files[0]} lacks")
        if found := re.search(r"^endpoint_url\s*=\s*(\S+)", parser[title].get("s3", ""), re.MULTILINE):
            profile["endpoint_url_s3"] = found[1]
    return profile
