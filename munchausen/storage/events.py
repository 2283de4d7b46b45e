"""Scalars as the bytes of a TensorBoard event file.

The libraries that write this format also import PyTorch or TensorFlow where they find one, as in
Colab, which would add seconds to every command. A file is a row of checksummed `Event` messages.
"""

import struct
import time


def file_header() -> bytes:
    """The format's version, then a START at step 0: a running TensorBoard drops what it has read before."""
    start = _message(7, _integer(1, 1))
    return _event(0, _message(3, b"brain.Event:2")) + _event(0, start)


def scalars(step: int, values: dict[str, float]) -> bytes:
    largest = 3.4e38  # Of a float32.
    entries = [
        _message(1, tag.encode()) + b"\x15" + struct.pack("<f", min(max(value, -largest), largest))
        for tag, value in values.items()
    ]
    return _event(step, _message(5, b"".join(_message(1, entry) for entry in entries)))


def _event(step: int, content: bytes) -> bytes:
    event = b"\x09" + struct.pack("<d", time.time()) + _integer(2, step) + content
    length = struct.pack("<Q", len(event))
    return length + _checksum(length) + event + _checksum(event)


def _integer(field: int, value: int) -> bytes:
    return _varint(field << 3) + _varint(value)


def _message(field: int, content: bytes) -> bytes:
    return _varint(field << 3 | 2) + _varint(len(content)) + content


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


def _checksum(content: bytes) -> bytes:
    """CRC-32C, masked as TFRecord does."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ 0x82F63B78 * (crc & 1)
    crc ^= 0xFFFFFFFF
    return struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
