"""shop.py loop PORT: an asyncio server, in which a request for /report sleeps for 600 ms.
shop.py threads: four threads do short jobs. A line of input makes another one hold the GIL in C.
shop.py deadlock: two threads each hold the lock that the other wants.
"""
import asyncio
import json
import sys
import threading
import time


def render_report():
    time.sleep(0.6)


def render_basket():
    return json.dumps([{"item": item, "price": item * 3} for item in range(40)]).encode()


async def serve(reader, writer):
    try:
        while True:
            if b"/report" in await reader.readuntil(b"\r\n\r\n"):
                render_report()
            body = render_basket()
            writer.write(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))
    except (asyncio.IncompleteReadError, ConnectionError):
        writer.close()


async def loop():
    await (await asyncio.start_server(serve, "127.0.0.1", int(sys.argv[2]))).serve_forever()


def fill_baskets():
    while True:
        render_basket()
        time.sleep(0.005)


def add_up_sales():
    return sum(range(60_000_000))


def restock(first, second, both_hold):
    with first:
        both_hold.wait()
        second.acquire()


def take_inventory(first, second, both_hold):
    with first:
        both_hold.wait()
        with second:
            pass


def start(job, *arguments):
    threading.Thread(target=job, args=arguments, daemon=True).start()


if sys.argv[1] == "loop":
    asyncio.run(loop())
elif sys.argv[1] == "threads":
    for _ in range(4):
        start(fill_baskets)
else:
    shelf, ledger, barrier = threading.Lock(), threading.Lock(), threading.Barrier(2)
    start(restock, shelf, ledger, barrier)
    start(take_inventory, ledger, shelf, barrier)
print("ready", flush=True)
for _ in sys.stdin:
    add_up_sales()
    print("done", flush=True)
