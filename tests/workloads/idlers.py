"""Two threads time out 100 times each, one on a lock and one in select. It prints the seconds that each took."""
import select
import threading
import time


def on_lock() -> None:
    lock, start = threading.Lock(), time.monotonic()
    lock.acquire()
    for _ in range(100):
        lock.acquire(timeout=0.06)
    print(1, time.monotonic() - start, flush=True)


def in_select() -> None:
    start = time.monotonic()
    for _ in range(100):
        select.select([], [], [], 0.06)
    print(2, time.monotonic() - start, flush=True)


thread = threading.Thread(target=on_lock)
thread.start()
time.sleep(0.03)
in_select()
thread.join()
