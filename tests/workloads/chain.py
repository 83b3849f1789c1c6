"""It prints a line, and spends its time in outer, middle and leaf until it is killed."""


def leaf(seed: int) -> int:
    for turn in range(20000): seed = (seed * 31 + turn) % 1000003  # the hot loop
    return seed


def middle(seed: int) -> int:
    return leaf(seed) + 1  # the call of leaf


def outer() -> int:
    return middle(1) + 1


print("ready", flush=True)
while True:
    outer()
