#!/usr/bin/env python3
"""Prints the events of running programs as they happen, until Ctrl-C.

    trace manager &
    python3 live_viewer.py 'db,net*'

It needs only the standard library. docs/protocol.md describes the protocol.
"""

from __future__ import annotations

import json
import os
import queue
import socket
import struct
import sys
import threading
from collections import defaultdict
from typing import Any, BinaryIO, Iterator

PROTOCOL_VERSION = 1
METADATA, STRING, THREAD, EVENT = 0, 2, 3, 4
PROVIDER_INFO, PROVIDER_SECTION = 1, 2
INSTANT, BEGIN, END = 0, 2, 3
INLINE_STRING = 0x8000


def connect() -> socket.socket:
    """Finds the manager as programs do."""
    named = os.environ.get("FXTRACE_RUNTIME_DIR")
    for folder in [named] if named else ["/run/fxtrace", f"/tmp/fxtrace-{os.geteuid()}"]:
        connection = socket.socket(socket.AF_UNIX)
        if connection.connect_ex(f"{folder}/consumer.sock") == 0:
            credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)
            if struct.unpack("3I", credentials)[1] in (0, os.geteuid()):
                return connection
        connection.close()
    sys.exit("no manager is running; start one with: trace manager")


def send(connection: socket.socket, request: str, **fields: Any) -> None:
    connection.sendall(json.dumps({"request": request, **fields}).encode() + b"\n")


def show(*words: object) -> None:
    """Names come from other programs, so control characters are spelled out."""
    text = " ".join(map(str, words))
    sys.stdout.write("".join(c if c.isprintable() else ascii(c)[1:-1] for c in text) + "\n")
    sys.stdout.flush()


class Control:
    """A connection for requests. Recordings end when it closes."""

    def __init__(self) -> None:
        self.connection = connect()
        self.replies: queue.Queue[dict[str, Any]] = queue.Queue()
        threading.Thread(target=self.listen, daemon=True).start()
        self.ask("hello", version=PROTOCOL_VERSION)

    def listen(self) -> None:
        for message in map(json.loads, self.connection.makefile("rb")):
            if "event" not in message:
                self.replies.put(message)
            elif message["event"] == "alert":
                show("alert", message["name"], "in pid", message["pid"])
        self.replies.put({"error": {"message": "the manager has gone away"}})

    def ask(self, request: str, **fields: Any) -> Any:
        send(self.connection, request, **fields)
        reply = self.replies.get()
        if "error" in reply:
            sys.exit(reply["error"]["message"])
        return reply["ok"]


def open_trace(recording: int) -> BinaryIO:
    """A second connection, which becomes the recording's output."""
    connection = connect()
    stream = connection.makefile("rb")
    send(connection, "hello", version=PROTOCOL_VERSION)
    stream.readline()
    send(connection, "output", recording=recording)
    return stream


def records(stream: BinaryIO) -> Iterator[tuple[int, bytes]]:
    """Each FXT record's header and body."""
    while len(start := stream.read(8)) == 8:
        header = int.from_bytes(start, "little")
        yield header, stream.read(8 * (bits(header, 4, 12) - 1))


def bits(word: int, first: int, count: int) -> int:
    return word >> first & (1 << count) - 1


def print_events(stream: BinaryIO) -> None:
    provider = 0
    strings: dict[tuple[int, int], str] = {}
    threads: dict[tuple[int, int], tuple[int, ...]] = {}
    open_spans: dict[tuple[int, ...], list[tuple[str, int]]] = defaultdict(list)
    for header, body in records(stream):
        kind = bits(header, 0, 4)
        if kind == METADATA and bits(header, 16, 4) in (PROVIDER_INFO, PROVIDER_SECTION):
            provider = bits(header, 20, 32)
        elif kind == STRING:
            text = body[: bits(header, 32, 15)]
            strings[provider, bits(header, 16, 15)] = text.decode(errors="replace")
        elif kind == THREAD:
            threads[provider, bits(header, 16, 8)] = struct.unpack("<2Q", body)
        elif kind == EVENT:
            # fxtrace always indexes an event's thread and category. Its name may be inline.
            time_ns = int.from_bytes(body[:8], "little")
            thread = threads[provider, bits(header, 24, 8)]
            name_ref = bits(header, 48, 16)
            if name_ref & INLINE_STRING:
                name = body[8 : 8 + name_ref - INLINE_STRING].decode(errors="replace")
            else:
                name = strings.get((provider, name_ref), "")
            label = f"{strings.get((provider, bits(header, 32, 16)), '')} {name}"
            where = "pid {} tid {}:".format(*thread)
            event = bits(header, 16, 4)
            if event == BEGIN:
                open_spans[thread].append((label, time_ns))
            elif event == END and open_spans[thread]:
                label, begin_ns = open_spans[thread].pop()
                show(where, label, f"took {(time_ns - begin_ns) / 1000:.1f} us")
            elif event == INSTANT:
                show(where, label)


def main() -> None:
    control = Control()
    control.ask("watch")
    config = {"categories": sys.argv[1] if len(sys.argv) > 1 else "*"}
    recording = control.ask("configure", config=config)["recording"]
    printer = threading.Thread(target=print_events, args=[open_trace(recording)], daemon=True)
    printer.start()
    try:
        control.ask("start", recording=recording)
        show("recording; press Ctrl-C to stop")
        printer.join()
    except KeyboardInterrupt:
        providers = control.ask("terminate", recording=recording)["providers"]
        events, dropped = (sum(p[key] for p in providers) for key in ("events", "dropped"))
        show(events, "events,", dropped, "dropped")


if __name__ == "__main__":
    main()
