"""An ASGI application for uvicorn, whose time is spread over its own functions, the standard library and the server."""
import json
import re


def make_orders(count):
    return [{"id": number, "item": f"item-{number % 7}", "price": number * 3 % 50} for number in range(count)]


def total(orders):
    result = 0
    for order in orders:
        result += order["price"] * (2 if re.match(r"item-[0-3]", order["item"]) else 1)
    return result


async def app(scope, receive, send):
    orders = json.loads(json.dumps(make_orders(40)))
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-type", b"text/plain")]})
    await send({"type": "http.response.body", "body": str(total(orders)).encode()})
