"""Calls the extension that leaks, beside a function that allocates more and keeps nothing."""
import sys
import time

import keeper


def render():
    return len(bytes(200_000))


def checkout():
    keeper.keep()


sys.stdin.readline()
for _ in range(500):
    render()
    checkout()
    time.sleep(0.002)
