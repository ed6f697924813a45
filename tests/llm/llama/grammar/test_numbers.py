import random
from decimal import Decimal

import pytest

from colony.llm import InvalidValue
from colony.llm.llama.grammar.matcher import Grammar
from tests.llm.llama.grammar.rig import STOP

KEYWORDS = ("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")
HOLDS = {
    "minimum": Decimal.__ge__,
    "exclusiveMinimum": Decimal.__gt__,
    "maximum": Decimal.__le__,
    "exclusiveMaximum": Decimal.__lt__,
}


def test_a_number_is_allowed_exactly_if_it_is_within_its_bounds(vocabulary):
    chance, checked = random.Random(0), 0
    for _ in range(60):
        places = chance.randrange(4)
        ends = sorted(
            Decimal(chance.randint(-30, 30) * chance.choice([0, 1, 5, 37])).scaleb(-places) for _ in "ab"
        )
        bounds = {
            chance.choice(keys): end
            for keys, end in zip(KEYWORDS, ends, strict=True)
            if chance.random() < 0.8
        }
        kind = chance.choice(["integer", "number", "number"])
        schema = {"type": kind} | {key: float(end) for key, end in bounds.items()}
        near = {Decimal(0)} | {
            round(end, n) + Decimal(step).scaleb(-n)
            for end in ends
            for n in range(1 if kind == "integer" else 5)
            for step in (-1, 0, 1)
        }
        for number in near:
            try:
                grammar = Grammar.from_schema(schema, vocabulary)
                taken = all(map(grammar.take, f"{number.normalize() + 0:f}".encode())) and grammar.may_end
            except InvalidValue:
                taken = False
            assert taken == all(HOLDS[key](number, end) for key, end in bounds.items()), (schema, number)
            checked += taken
    assert checked > 300


@pytest.mark.parametrize(
    ("kind", "step", "low", "high"),
    [
        ("integer", "7", -30, 120),
        ("integer", "2.5", 3, 21),
        ("number", "0.07", -0.3, 1),
        ("number", "25", -100, -1),
    ],
)
def test_every_multiple_is_allowed_and_no_prefix_is_a_dead_end(vocabulary, kind, step, low, high):
    schema = {"type": kind, "multipleOf": float(step), "minimum": low, "maximum": high}
    found, starts = set(), [b""]
    while starts:
        start, ways = starts.pop(), 0
        for token in *b"-.0123456789", STOP:
            grammar = Grammar.from_schema(schema, vocabulary)
            if all(map(grammar.take, [*start, token])):
                ways += 1
                if token == STOP:
                    found.add(Decimal(start.decode()))
                elif len(start.partition(b".")[2]) < 2:
                    starts.append(start + bytes([token]))
        assert ways, start
    multiples = (n * Decimal(step) for n in range(-20, 21))
    assert found == {x for x in multiples if low <= x <= high and (kind == "number" or x % 1 == 0)}
