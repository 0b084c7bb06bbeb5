"""Random programs of the usual parts must give in a pool what they give in the plain loop."""

import random

import pytest

SEEDS = range(12)
BOXES = 5
SUBMITS = 40

MODULE = """
class Box:
    factor = 1
    def __init__(self, data): self.data = data
    def read(self): return float(self.data[0]) * self.factor + RATE
RATE = 0
held = None
def read_held(): return held.read() if held else RATE
"""

PROLOGUE = """
import copy, functools, sys, numpy as np, gpuherd, library
class Own:
    factor = 1
    def __init__(self, data): self.data = data
    def read(self): return float(self.data[0]) * self.factor + offset
class Child(Own):
    factor = 1
    def read(self): return 2 * super().read()
def closures(box):
    def get(): return box
    def put(other):
        nonlocal box
        box = other
    return get, put
offset = 0
pool = gpuherd.Executor(1) if sys.argv[1] == "pool" else None
results = []
def call(function, *arguments):
    if pool: results.append(pool.submit(function, *arguments).result)
    else: results.append(functools.partial(copy.copy, function(*arguments)))
def probe(one, other):
    "Whether a write through one shows in the other. It leaves no trace, as a pool may not."
    one.data[0] += 1000
    seen = other.read()
    one.data[0] -= 1000
    return seen, other.read(), one is other, type(one) is type(other)
"""


class Program:
    def __init__(self, seed):
        self._random = random.Random(seed)
        self.lines = [f"box{n} = Own([{n}])" for n in range(BOXES)]
        self.lines += ["table = {0: box0}; get, put = closures(box1); library.held = box2"]
        for _ in range(SUBMITS):
            self.lines += [self._change() for _ in range(self._random.randrange(4))]
            self.lines.append(self._submit())

    def _name(self):
        return f"box{self._random.randrange(BOXES)}"

    def _box(self):
        return self._random.choice([self._name()] * 3 + ["table[0]", "get()", "library.held"])

    def _change(self):
        pick, number = self._random.choice, self._random.randrange(100)
        kind = pick(["Own", "Child", "library.Box"])
        data = pick([f"[{number}]", f"np.full(3, {number}.)", f"np.full(200_000, {number}.)"])
        return pick(
            [
                f"{self._name()} = {kind}({data})",
                f"{self._name()} = {kind}({self._box()}.data)",
                f"{self._name()} = {self._box()}",
                f"{self._box()}.data = {self._box()}.data",
                f"{self._box()}.data[0] = {number}",
                f"{self._box()}.other = {self._box()}",
                f"{kind}.factor = {number}",
                f"table[0] = {self._box()}",
                f"put({self._box()})",
                f"get, put = closures({self._box()})",
                f"library.held = {self._box()}",
                f"library.RATE = {number}",
                f"offset = {number}",
            ]
        )

    def _submit(self):
        one, other = self._box(), self._box()
        return self._random.choice(
            [
                f"call(lambda: probe({one}, {other}))",
                f"call(lambda given: probe(given, {one}), {other})",
                f"call(probe, {one}, {other})",
                f"call((lambda a, b: lambda: probe(a, b))({one}, {other}))",
                f"call(functools.partial(lambda a: probe({one}, a), {other}))",
                f"call(lambda a={one}: (probe(a, {other}), library.read_held()))",
                f"call(lambda b=get(): (put({one}), get().read(), put(b))[1])",
                f"call({one}.read)",
            ]
        )

    def text(self):
        return "\n".join([PROLOGUE, *self.lines, "for result in results: print(result())"])


@pytest.mark.parametrize("seed", SEEDS)
def test_a_pool_gives_the_values_of_the_plain_loop(herd, seed):
    herd.write("library.py", MODULE)
    text = Program(seed).text()
    pooled, looped = (herd.run_script(text, way).stdout.splitlines() for way in ("pool", "loop"))
    assert len(looped) == SUBMITS and pooled == looped
