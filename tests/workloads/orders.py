"""Parses, matches and sorts until it is killed, and keeps the number of its rounds in the file `progress`."""

import json
import os
import re
import struct

ADDRESS = re.compile(r"(\d+) (\w+) Street")


def make(number: int) -> str:
    items = [{"price": item * number % 97, "count": item} for item in range(8)]
    return json.dumps({"id": number, "address": f"{number} Long Street", "items": items})


def total(order: str) -> tuple[int, str]:
    parsed = json.loads(order)
    found = ADDRESS.match(parsed["address"])
    return sum(item["price"] * item["count"] for item in parsed["items"]), found[2] if found else ""


def main() -> None:
    progress = os.open("progress", os.O_WRONLY | os.O_CREAT)
    for rounds in range(1 << 62):
        os.pwrite(progress, struct.pack("Q", rounds), 0)
        sorted((make(number) for number in range(200)), key=total)


main()
