"""forks.py pool: short-lived forked children spend their time in job.
forks.py greenlets: two greenlets, large and small, share the CPU 3:1."""
import os
import sys
import time


def job(rounds: int) -> int:
    return sum(number ^ 5 for number in range(rounds))


def pool() -> None:
    for _ in range(20):
        if os.fork() == 0:
            while time.process_time() < 0.1:
                job(5000)
            os._exit(0)
        os.wait()


def greenlets() -> None:
    from greenlet import greenlet  # type: ignore

    def take_turns(rounds: int, other: int) -> None:
        while time.process_time() < 2:
            job(rounds)
            both[other].switch()

    def large() -> None:
        take_turns(30000, 1)

    def small() -> None:
        take_turns(10000, 0)

    both = [greenlet(large), greenlet(small)]
    both[0].switch()


{"pool": pool, "greenlets": greenlets}[sys.argv[1]]()
