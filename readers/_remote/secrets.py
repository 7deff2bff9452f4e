"""Keeps the secrets among a dataset's storage options out of its pickle, which may end up in a checkpoint."""

import os
import re
from collections.abc import Mapping
from typing import Any

from shardkit._storage.errors import CredentialsError

_SECRET_NAME = re.compile(r"secret|token|key|password|authorization", re.IGNORECASE)


class _Secret(str):
    """Pickled as the name of an environment variable that holds it, if one does."""

    def __reduce__(self) -> tuple[Any, ...]:
        scheme = "Bearer " if self.startswith("Bearer ") else ""
        names = sorted(name for name, value in os.environ.items() if value and scheme + value == self)
        if not names:
            return _Secret, (str(self),)
        return _from_environment, (next(filter(_SECRET_NAME.search, names), names[0]), scheme)


def _from_environment(name: str, scheme: str) -> str:
    if not os.environ.get(name):
        raise CredentialsError(f"a pickled dataset takes a secret from the variable {name}, which is not set; set it")
    return _Secret(scheme + os.environ[name])


def with_secrets_marked(option: Any, name: object = "") -> Any:
    if isinstance(option, Mapping):
        return {key: with_secrets_marked(value, key) for key, value in option.items()}
    return _Secret(option) if isinstance(option, str) and _SECRET_NAME.search(str(name)) else option
