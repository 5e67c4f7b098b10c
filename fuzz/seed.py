#!/usr/bin/env python3
"""Fills corpus/ with seeds from real runs: a trace, its events as chunks, a perf ring, a hello.

Usage: seed.py TRACE_BINARY TRACED_PROGRAM [ARGUMENT...]
"""

import ctypes
import hashlib
import json
import mmap
import os
import platform
import socket
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

Record = tuple[int, ...]
EVENT, BEGIN, END = 4, 2, 3
SEEDS_PER_KIND = 24


def save(target: str, seed: bytes) -> None:
    folder = Path(__file__).parent / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(seed).hexdigest()).write_bytes(seed)


def pack(words: Sequence[int]) -> bytes:
    return struct.pack(f"<{len(words)}Q", *words)


def split(data: bytes, shift: int, mask: int) -> Iterator[Record]:
    """The records of `data`, whose lengths in words stand in their headers."""
    words = struct.unpack_from(f"<{len(data) // 8}Q", data)
    at = 0
    while at < len(words) and (length := words[at] >> shift & mask):
        yield words[at : at + length]
        at += length


def windows(records: list[Record], size: int) -> Iterator[list[Record]]:
    for start in range(0, len(records), max(size, len(records) // SEEDS_PER_KIND)):
        yield records[start : start + size]


def seed_reader(records: list[Record]) -> None:
    definitions = [record for record in records if record[0] & 15 <= 3][:40]
    rare = [record for record in records if record[0] & 15 > EVENT]
    blobs = [record for record in rare if record[0] & 15 == 5][:1]
    for window in [*windows(records, 30), *windows(rare, 10), blobs]:
        parts = [b"".join(map(pack, part)) for part in (definitions, window)]
        save("reader", b"".join(parts))
        for compressor in ("gzip", "zstd"):
            save("reader", b"".join(subprocess.check_output(compressor, input=it) for it in parts))


def seed_forwarder(records: list[Record]) -> None:
    """In a chunk, an end has its begin's serial in place of its names. hostile.rs has the steps."""
    events = [record for record in records if record[0] & 15 == EVENT and len(record) < 256]
    for settings, window in enumerate(windows(events, 60)):
        words, serial, open_spans = [settings], 1, []
        for index, (header, *body) in enumerate(window):
            if header >> 16 & 15 == BEGIN:
                open_spans.append(serial)
                serial += 2
            elif header >> 16 & 15 == END:
                header = header & 0xFFFFFFFF | (open_spans.pop() if open_spans else 0) << 32
            action = [0, 1, 0, 4, 12, 1, 0, 1, 13][index % 9]
            words += [1 + len(body) | action << 16, header, *body]
        save("forwarder", pack(words))


def seed_perf_record(command: list[str]) -> None:
    """Samples `command` with the fields that the profiler asks for, and a short stack copy."""
    call, registers = {"x86_64": (298, 0xFF01FF), "aarch64": (241, 15 << 29)}[platform.machine()]
    tid, time, chain, source, user_registers, user_stack = 2, 4, 32, 64, 1 << 12, 1 << 13
    fields = tid | time | chain | source | user_registers | user_stack
    # exclude_kernel, mmap, comm, task, sample_id_all, mmap2, comm_exec, context_switch
    flags = sum(1 << bit for bit in (5, 8, 9, 13, 18, 23, 24, 26))
    attributes = struct.pack("<IIQQQQQ32xQI36x", 1, 128, 0, 200_000, fields, 0, flags, registers, 256)
    child = subprocess.Popen(["sh", "-c", 'read _; /bin/true; exec "$@"', "sh", *command], stdin=subprocess.PIPE)
    event = ctypes.CDLL(None, use_errno=True).syscall(call, attributes, child.pid, -1, -1, ctypes.c_long(0))
    ring = mmap.mmap(event, 65 * mmap.PAGESIZE) if event >= 0 else None
    child.communicate(b"\n")
    if ring is None:
        sys.exit(f"cannot open a perf event: {os.strerror(ctypes.get_errno())}")
    for window in windows(list(split(ring[mmap.PAGESIZE :], 51, 0x1FFF)), 8):
        save("perf_record", b"".join(map(pack, window)))


def seed_provider_protocol(command: list[str], runtime_dir: str) -> None:
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"{runtime_dir}/provider.sock")
        listener.listen()
        with subprocess.Popen(command, env={**os.environ, "FXTRACE_RUNTIME_DIR": runtime_dir}):
            hello = listener.accept()[0].recv(255)
    source = struct.pack("<BII", 2, 0, 7) + b"process"
    confirm, maps = struct.pack("<BQ?", 1, 2, False), struct.pack("<BQ", 3, 2)
    start = struct.pack("<BQII", 3, 2, 1, 7) + b"a*,-a.b" + struct.pack("<BII", 3, 1, 1) + b"s"
    for packets in [hello], [hello, source, confirm, maps], [start]:
        save("provider_protocol", b"".join(bytes([len(packet)]) + packet for packet in packets))


def seed_selection() -> None:
    for text in "route=/users/{id},status>=500", "a='x, y',a=*b*,n!=0x1f", "span:GET /a/{b}{c<1.5}:250ms":
        save("selection", f"{text}\nroute=/users/7 status=503".encode())


def seed_consumer_protocol(config: dict[str, object]) -> None:
    cause = {"trigger": "span:s:1ms", "pid": 1, "time_ns": 5, "begin_ns": 1}
    extras = {"start": {"clear": True}, "snapshot": {"causes": [cause]}, "feed_flushed": {"serial": 3}}
    for mode in "streaming", "circular", "oneshot":
        for verbs in (
            "output+ start feed+ flush feed_flushed status stop start terminate",
            "watch start snapshot+ list maps terminate+",
            "start output",
            "start snapshot",
        ):
            settings = {**config, "name": "r", "mode": mode, "triggers": ["alert:*", "crash"]}
            lines = [{"request": "hello", "version": 1}, {"request": "configure", "config": settings}]
            for number, verb in enumerate(verbs.split()):
                name = verb.removesuffix("+")
                line = {"id": number, "request": name, "recording": "r", "pid": 1, **extras.get(name, {})}
                lines.append(line if verb == name else {**line, "descriptor": True})
            save("consumer_protocol", "".join(json.dumps(line) + "\n" for line in lines).encode())


def main(trace: str, command: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder:
        record = [trace, "record", "--sample", "-o", "t.fxt", "--summary-json", "s.json", "--", *command]
        os.chdir(folder)
        subprocess.run(record, check=True, env={**os.environ, "FXTRACE_RUNTIME_DIR": f"{folder}/run"})
        records = list(split(Path("t.fxt").read_bytes(), 4, 0xFFF))
        seed_reader(records)
        seed_forwarder(records)
        seed_selection()
        seed_consumer_protocol(json.loads(Path("s.json").read_text())["config"])
        seed_provider_protocol(command, folder)
        seed_perf_record(command)


if __name__ == "__main__":
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    main(os.path.abspath(sys.argv[1]), [os.path.abspath(sys.argv[2]), *sys.argv[3:]])
