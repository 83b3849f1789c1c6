"""work.py SECONDS: two functions share the CPU 3:1, while a thread works with the GIL released."""

import hashlib
import sys
import threading
import time


def burn(seconds: float) -> None:
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        total = 0
        for number in range(5000):  # the hot loop
            total += number


def three() -> None:
    burn(0.075)


def one() -> None:
    # Through C, and back into Python.
    sorted([0.025], key=burn)


def höhe(done: threading.Event) -> None:
    block = bytes(1 << 22)
    while not done.wait(0.05):
        hashlib.sha256(block)


def main() -> None:
    done = threading.Event()
    threading.Thread(target=höhe, args=(done,)).start()
    while time.thread_time() < float(sys.argv[1]):
        three()
        one()
    done.set()


main()
