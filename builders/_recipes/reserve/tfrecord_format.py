"""TFRecord files of `tf.train.Example`, read without TensorFlow or protobuf."""

import struct
from collections.abc import Iterator
from itertools import count

import numpy as np

from shardkit.builders import File, InputError
from shardkit.builders._recipes._types import Array

SUFFIXES = frozenset({".tfrecord", ".tfrecords"})
MAX_RECORD_BYTES = 64 * 2**20
MAX_FIELDS = 1_000_000  # protobuf fields in a record; a packed list is one
MAX_NUMBERS = 4_000_000  # in one feature

Feature = list[bytes] | Array  # byte strings, float32 or int64

_HEADER, _CRC = struct.Struct("<QI"), struct.Struct("<I")
_VARINT, _FIXED64, _DELIMITED, _FIXED32 = 0, 1, 2, 5
_BYTES_LIST, _FLOAT_LIST, _INT64_LIST = 1, 2, 3


class _MalformedError(Exception):
    pass


def examples(file: File) -> Iterator[dict[str, Feature]]:
    """Each record's features, in the file's order."""
    for index, record in enumerate(records(file)):
        try:
            yield _Parser().example(memoryview(record))
        except _MalformedError as error:
            raise InputError(file.name, "not tf.train.Example records", f"record {index} {error}") from None


def records(file: File) -> Iterator[bytes]:
    """Each record's bytes, after checking both of its CRCs."""
    with file.open() as stream:
        for index in count():
            header = stream.read(_HEADER.size)
            if not header:
                return
            damaged = InputError(file.name, "damaged", f"record {index} fails its CRC; fetch the file again")
            cut = InputError(file.name, "cut short", f"it ends inside record {index}; fetch the file again")
            if len(header) < _HEADER.size:
                raise cut
            size, crc = _HEADER.unpack(header)
            if crc != _masked_crc(header[:8]):
                advice = "it is compressed: gunzip it" if header.startswith(b"\x1f\x8b") else "its first CRC fails"
                raise damaged if index else InputError(file.name, "not a TFRecord file", advice)
            if size > MAX_RECORD_BYTES:
                detail = f"record {index} has {size:,} bytes; the limit is {MAX_RECORD_BYTES:,}"
                raise InputError(file.name, "too large", detail)
            record, footer = stream.read(size), stream.read(_CRC.size)
            if len(footer) < _CRC.size:
                raise cut
            if _CRC.unpack(footer)[0] != _masked_crc(record):
                raise damaged
            yield record


def _masked_crc(data: bytes) -> int:
    import google_crc32c

    crc: int = google_crc32c.value(data)
    return ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF


class _Parser:
    """Protobuf's wire format, as far as one Example needs it. Unknown fields are passed over."""

    def __init__(self) -> None:
        self._fields_left = MAX_FIELDS

    def example(self, data: memoryview) -> dict[str, Feature]:
        features = {}
        for listed in self._parts(data, 1):
            for entry in self._parts(listed, 1):
                key, value = b"", b""
                for number, _, part in self._fields(entry):
                    if number == 1:
                        key = bytes(part)
                    elif number == 2:
                        value = bytes(part)
                features[key.decode(errors="replace")] = self._feature(memoryview(value))
        return features

    def _feature(self, data: memoryview) -> Feature:
        feature: Feature = []
        for kind, wire, part in self._fields(data):
            if wire == _DELIMITED and kind in (_BYTES_LIST, _FLOAT_LIST, _INT64_LIST):
                # Numbers come packed or one to a field; either way their bytes, joined, are the packed form.
                values = [bytes(value) for number, _, value in self._fields(part) if number == 1]
                feature = values if kind == _BYTES_LIST else _numbers(b"".join(values), kind)
        return feature

    def _parts(self, data: memoryview, wanted: int) -> Iterator[memoryview]:
        return (part for number, wire, part in self._fields(data) if number == wanted and wire == _DELIMITED)

    def _fields(self, data: memoryview) -> Iterator[tuple[int, int, memoryview]]:
        """The number, wire type and bytes of each field of a message."""
        at = 0
        while at < len(data):
            self._fields_left -= 1
            if self._fields_left < 0:
                raise _MalformedError(f"has over {MAX_FIELDS:,} fields")
            tag, at = _varint(data, at)
            wire = tag & 7
            if wire == _DELIMITED:
                size, at = _varint(data, at)
            elif wire == _VARINT:
                size = _varint(data, at)[1] - at
            elif wire in (_FIXED32, _FIXED64):
                size = 4 if wire == _FIXED32 else 8
            else:
                raise _MalformedError("has a field of no known type")
            if at + size > len(data):
                raise _MalformedError("has a field that runs past its end")
            yield tag >> 3, wire, data[at : at + size]
            at += size


def _varint(data: memoryview, start: int) -> tuple[int, int]:
    value = 0
    for index, byte in enumerate(data[start : start + 10]):
        value |= (byte & 0x7F) << 7 * index
        if byte < 0x80:
            return value, start + index + 1
    raise _MalformedError("has a number that does not end")


def _numbers(packed: bytes, kind: int) -> Array:
    if kind == _FLOAT_LIST:
        if len(packed) % 4:
            raise _MalformedError("has a list of floats that is cut short")
        return np.frombuffer(packed, "<f4")
    if len(packed) < 2:  # most features are one small number, or none
        return np.array([_varint(memoryview(packed), 0)[0]] if packed else [], np.int64)
    data = np.frombuffer(packed, np.uint8)
    is_last = data < 0x80
    if np.count_nonzero(is_last) > MAX_NUMBERS:
        raise _MalformedError(f"has a list of over {MAX_NUMBERS:,} numbers")
    ends = np.flatnonzero(is_last) + 1
    sizes = np.diff(ends, prepend=0)
    if not is_last[-1] or sizes.max() > 10:
        raise _MalformedError("has a number that does not end")
    values = np.zeros(len(ends), np.uint64)
    for index in range(sizes.max()):
        longer = sizes > index
        values[longer] |= (data[(ends - sizes)[longer] + index] & 0x7F).astype(np.uint64) << np.uint64(7 * index)
    return values.view(np.int64)
