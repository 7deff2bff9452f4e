"""librosa, whose import would compile for 20 s. Here each of its Numba functions compiles when it is first called."""

from functools import cache
from unittest import mock

import librosa
import numba

__all__ = ["librosa"]


def _deferred(compiler):
    def with_options(*signatures, **options):
        compiled = cache(compiler(*signatures, **options))
        return lambda function: lambda *arrays, **named: compiled(function)(*arrays, **named)

    return with_options


with mock.patch.multiple(numba, vectorize=_deferred(numba.vectorize), guvectorize=_deferred(numba.guvectorize)):
    import librosa.feature.spectral
