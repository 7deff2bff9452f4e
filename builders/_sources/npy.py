"""Reads an .npy file."""

import io
import math

import numpy as np

from shardkit._failures import InputError
from shardkit._format.fields import Array
from shardkit.builders._sources.files import File
from shardkit.builders._sources.machine import raise_if_not_the_input

MAX_ARRAY_BYTES = 1_000_000_000


def read_array(file: File) -> Array:
    """The numbers of an .npy file, read-only. Nothing is unpickled, and the limit is 1 GB.

    Args:
        file: `item.file` or a sidecar.

    Example:
        >>> media.read_array(item.sidecar(".npy")).tolist()
        [1, 2, 3]
    """
    data = file.read(MAX_ARRAY_BYTES)
    stream, npy = io.BytesIO(data), np.lib.format
    try:
        read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
        shape, by_column, dtype = read_header(stream)
        if dtype.kind not in "iuf":
            raise ValueError(f"its type is {dtype}")
        array = np.frombuffer(data, dtype, math.prod(shape), stream.tell())
        return array.reshape(shape, order="F" if by_column else "C")
    except Exception as error:  # NumPy evaluates the header as a Python literal, which can fail in many ways
        raise_if_not_the_input(error, file.name)
        raise InputError(file.name, "not an .npy file of numbers", f"{error!s:.100}") from None
