"""Numeric constraints: bounds in a form that llguidance gets right, and the rules it cannot enforce.

llguidance reads every number as a float. Given `0 < x <= 0.95` unchanged, it allows 0 and rejects 0.9. Its
`multipleOf` rejects 0.07, and exceeds its work limit (its "fuel") at 86,400.
"""

import json
import math
from collections.abc import Iterator
from fractions import Fraction
from typing import Any, NamedTuple

LARGEST = 9 * 10**18
"""llguidance counts in 64 bits."""
LARGEST_MULTIPLE = 10**15
LARGEST_FINE_MULTIPLE = 10**6
"""Above this, a float is too coarse for a validator to see that it is a multiple of 0.01."""

_PLACES = 9


class NumberSpellings(NamedTuple):
    """A number is spelled as one of these."""

    spellings: list[str]

    def allows(self, text: str, *, whole: bool) -> bool:
        return text in self.spellings if whole else any(x.startswith(text) for x in self.spellings)


class Multiples(NamedTuple):
    """A number, which has no exponent, is a multiple of `step` from `low` to `high`."""

    step: Fraction
    low: Fraction
    high: Fraction

    def allows(self, text: str, *, whole: bool) -> bool:
        """Without `whole`, say whether such a number starts with `text`."""
        digits = text.removeprefix("-")
        if "e" in digits.lower():
            return False
        low, high = (
            (max(-self.high, self.step), -self.low)
            if digits != text
            else (max(self.low, Fraction(0)), self.high)
        )

        def any_from(start: Fraction, width: Fraction) -> bool:
            first = math.ceil(max(start, low) / self.step) * self.step
            return first <= high and (first == start if whole else first < start + width)

        if not digits:
            return any_from(Fraction(0), high + 1)
        start = Fraction(digits.removesuffix("."))
        if whole or "." in digits or not start:
            return any_from(start, Fraction(1, 10 ** len(digits.partition(".")[2])))
        return any(any_from(start * 10**more, Fraction(10**more)) for more in range(len(str(int(high)))))


NumberRule = NumberSpellings | Multiples


def number_rules(part: dict[str, Any]) -> Iterator[NumberRule]:
    """Read the rules that `narrow_number` and `narrow_choices` wrote."""
    if "x-numbers" in part:
        yield NumberSpellings(part["x-numbers"])
    if "x-multiples" in part:
        yield Multiples(*map(Fraction, part["x-multiples"]))


def narrow_number(schema: dict[str, Any]) -> list[dict[str, Any]]:
    """Return schemas that together enforce the bounds and the `multipleOf` of `schema`."""
    kinds = schema.get("type", "number")
    whole = "number" not in kinds
    low, high = _bound(schema, "minimum", 1, whole), _bound(schema, "maximum", -1, whole)
    parts: list[dict[str, Any]] = []
    if "multipleOf" in schema:
        step = Fraction(str(schema["multipleOf"]))
        if step <= 0:
            raise ValueError("its multipleOf is not above 0")
        step = Fraction(step.numerator) if whole else step
        reach = LARGEST_FINE_MULTIPLE if step % 1 else LARGEST_MULTIPLE
        low = min(high or 0, 0) - reach if low is None else low
        high = max(low, 0) + reach if high is None else high
        if math.ceil(Fraction(str(low)) / step) * step > Fraction(str(high)):
            raise ValueError("no multiple is within its bounds")
        parts.append({"x-multiples": [str(step), str(low), str(high)]})
    if low is not None and high is not None and low > high:
        raise ValueError("no number is within its bounds")
    if low is not None or high is not None:
        parts.append({"anyOf": [_range(low, high)] if whole else list(_float_ranges(low, high))})
    return parts


def _range(low: float | None, high: float | None) -> dict[str, Any]:
    return {key: bound for key, bound in (("minimum", low), ("maximum", high)) if bound is not None}


def _float_ranges(low: float | None, high: float | None) -> Iterator[dict[str, Any]]:
    first, last = -math.inf if low is None else low, math.inf if high is None else high
    # In a range across zero, llguidance would not let -0.50 end.
    if first <= -(10**-_PLACES) and last >= 0:
        yield from (_range(low, -(10**-_PLACES)), _range(0, high))
    else:
        yield _range(low, high)
    # llguidance requires every digit of a bound, so also list the numbers that are prefixes of a bound.
    if starts := [
        x for bound in (low, high) if bound for x in _decimal_prefixes(bound) if first <= x <= last
    ]:
        yield {"enum": starts}


def _bound(schema: dict[str, Any], key: str, inward: int, whole: bool) -> float | None:
    """Return the inclusive bound on one side, as a float that is not outside it."""
    inclusive, exclusive = schema.get(key), schema.get(f"exclusive{key.title()}")
    if isinstance(exclusive, bool):  # Draft 4.
        inclusive, exclusive = (None, inclusive) if exclusive else (inclusive, None)
    # With a maximum negated, both sides are lower bounds.
    bounds = []
    if inclusive is not None and inclusive * inward != -math.inf:
        exact = Fraction(str(inclusive)) * inward
        bounds.append(Fraction(math.ceil(exact)) if whole else exact)
    if exclusive is not None and exclusive * inward != -math.inf:
        exact = Fraction(str(exclusive)) * inward
        step = Fraction(1) if whole else Fraction(1, 10**_PLACES)
        bounds.append((exact // step + 1) * step)
    if not bounds:
        return None
    exact = max(*bounds, Fraction(-LARGEST))
    if exact > LARGEST:
        raise ValueError(f"its {key} is beyond {LARGEST:.0e}")
    bound = float(exact)
    while (Fraction(bound) if whole else Fraction(str(bound))) < exact:
        bound = math.nextafter(bound, math.inf)
    return bound * inward or 0.0


def _decimal_prefixes(bound: float) -> list[float]:
    exact = Fraction(str(bound))
    cut = [Fraction(math.trunc(exact * 10**places), 10**places) for places in range(17)]
    return [float(x) for x in dict.fromkeys(cut) if x != exact]


def narrow_choices(choices: list[Any]) -> dict[str, Any]:
    """Return the schema of an enum.

    llguidance would round a long number, or write it out in more digits than a number may have. So it is
    told to allow any number, and `NumberSpellings` enforces the choices.
    """
    numbers = [choice for choice in choices if type(choice) in (int, float)]
    others = [choice for choice in choices if type(choice) not in (int, float)]
    if any(map(_is_long, others)):
        raise ValueError("an array or object among its choices holds a number that is too long")
    if not any(map(_is_long, numbers)):
        return {"enum": choices}
    return {"anyOf": [{"enum": others}, {"type": "number", "x-numbers": list(map(json.dumps, numbers))}]}


def _is_long(value: Any) -> bool:
    if isinstance(value, list | dict):
        return any(map(_is_long, value.values() if isinstance(value, dict) else value))
    return isinstance(value, int | float) and (
        abs(value) > 2**53 or bool(Fraction(repr(+value)) * 10**17 % 1)
    )
