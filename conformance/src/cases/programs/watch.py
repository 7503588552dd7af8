"""inotify, for a conversation."""

import ctypes
import os
import struct

NAMES = {
    0x2: "modify",
    0x8: "close-write",
    0x40: "moved-from",
    0x80: "moved-to",
    0x100: "create",
    0x200: "delete",
    0x400: "delete-self",
    0x4000: "overflow",
}
libc = ctypes.CDLL(None)
events = os.fdopen(libc.inotify_init(), "rb")


def watch(path):
    assert libc.inotify_add_watch(events.fileno(), path.encode(), sum(NAMES)) > 0


def until(last):
    """Prints the events up to that one."""
    seen = []
    while last not in seen:
        _, mask, _, length = struct.unpack("iIII", events.read(16))
        name = events.read(length).rstrip(b"\0").decode()
        seen += [f"{word} {name}".strip() for bit, word in NAMES.items() if mask & bit]
    print(", ".join(seen))
