"""shims.py: spins below each kind of call that the interpreter makes by itself.

It prints the callers of spin that Python's own traceback shows, innermost first.
"""

import sys
import time
import traceback

seen = set()


def spin():
    frames = traceback.walk_stack(sys._getframe(1))
    seen.add(" ".join(f"{frame.f_code.co_qualname}:{line}" for frame, line in frames))
    for _ in range(5000):
        pass


class Thing:
    def __init__(self):
        spin()

    def __getitem__(self, key):
        spin()

    def __call__(self):
        spin()

    @property
    def size(self):
        spin()


def generate():
    yield spin()


def delegate():
    yield from generate()


def main():
    while time.thread_time() < 0.8:
        thing = Thing()
        thing[0]
        thing()
        thing.size
        for _ in delegate():
            pass
    print("\n".join(seen))


main()
