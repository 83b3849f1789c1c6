"""Parses, matches and sorts until it is killed."""

import json
import re

ADDRESS = re.compile(r"(\d+) (\w+) Street")


def make(number: int) -> str:
    items = [{"price": item * number % 97, "count": item} for item in range(8)]
    return json.dumps({"id": number, "address": f"{number} Long Street", "items": items})


def total(order: str) -> tuple[int, str]:
    parsed = json.loads(order)
    found = ADDRESS.match(parsed["address"])
    return sum(item["price"] * item["count"] for item in parsed["items"]), found[2] if found else ""


def main() -> None:
    while True:
        sorted((make(number) for number in range(200)), key=total)


main()
