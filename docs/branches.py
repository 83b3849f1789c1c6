"""Ranks the targets of the branches in a capture. commands/branches.md says how to run it."""

import collections
import gzip
import sys

from profiler.v1.samples_pb2 import SampleBlock  # type: ignore[import]

strings: list[str] = [""]
names: list[str] = [""]  # Of each frame. References count from 1.
targets: collections.Counter[str] = collections.Counter()
with gzip.open(sys.argv[1]) as capture:
    assert capture.read(12) == b"PROFCAP\n\1\0\0\0"
    while length := int.from_bytes(capture.read(4), "little"):
        block = SampleBlock.FromString(capture.read(length))
        strings += block.strings
        names += [strings[frame.lines[-1].function] if frame.lines else hex(frame.address) for frame in block.frames]
        targets.update(names[branch.to_frame] for sample in block.samples for branch in sample.branches)

print(targets.total(), "branches")
for name, count in targets.most_common(10):
    print(count, ascii(name))
