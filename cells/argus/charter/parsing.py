"""Parses a charter from TOML or JSON Lines. Each error gives its line and how to fix it."""

import json
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from cells.argus.charter.meclaw import HOW_TO_PORT, detect_meclaw
from cells.argus.charter_schema import Budget, Charter, Goal, Rule
from cells.text import hint, literal
from colony import ColonyError, parse_toml

MAX_BYTES = 1 << 20

Place = tuple[int | str, ...]
LineOf = Callable[[Place], int | None]

_MODEL_BY_SECTION: dict[int | str, type[BaseModel]] = {"goals": Goal, "rules": Rule, "budget": Budget}
_EXAMPLE = '{"id": "cheaper", "metric": "cost", "direction": "lower"}'


class BadCharter(ColonyError):
    """The charter file is invalid. The message has the first error, and `faults` has all of them."""

    def __init__(self, *faults: str) -> None:
        super().__init__(faults[0] + (f" (and {len(faults) - 1:,} more)" if faults[1:] else ""))
        self.faults = faults


def read_charter(path: Path) -> Charter:
    """Raise `BadCharter` with every fault found."""
    try:
        with path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise BadCharter(f"{path}: a charter may take at most {MAX_BYTES:,} bytes")
        text = data.decode("utf-8-sig")
    except OSError as error:
        raise BadCharter(f"{path}: cannot read it: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise BadCharter(f"{path}:{line}: this is not UTF-8 text; save the file as UTF-8") from None
    lines = re.split(r"\r\n?|\n", text)
    is_json = path.suffix.lower() in (".jsonl", ".ndjson") or text.lstrip().startswith("{")
    document, line_of = (_from_json_lines if is_json else _from_toml)(path, lines)
    if not document:
        raise BadCharter(
            f"{path}: there is no goal in it; `colony charter new` writes a charter to start from"
        )
    if found := detect_meclaw(document):
        place, sign = found
        where = f"{path}:{number}" if (number := line_of(place)) else path
        raise BadCharter(f"{where}: this is a charter in meclaw's format: it has {sign}. {HOW_TO_PORT}")
    try:
        return Charter.model_validate(document)
    except ValidationError as error:
        # A misspelt key is reported as both unknown and missing. List "unknown" first: it suggests the fix.
        errors = sorted(error.errors(), key=lambda each: each["type"] != "extra_forbidden")
        raise BadCharter(*dict.fromkeys(_format_error(path, line_of, each) for each in errors)) from None


def _from_toml(path: Path, lines: list[str]) -> tuple[dict[str, Any], LineOf]:
    try:
        return parse_toml("\n".join(lines)), lambda place: _toml_line(lines, place)
    except ColonyError as error:
        raise BadCharter(f"{path}: {error}") from None
    except ValueError as error:
        found = re.fullmatch(r"(.*) \(at line (\d+), column (\d+)\)", str(error), re.DOTALL)
        where, what = (f":{found[2]}:{found[3]}", found[1]) if found else ("", str(error))
        fix = 'write each key once, as key = "text", key = 5 or key = true, under a line [[goals]]'
        raise BadCharter(f"{path}{where}: this is not TOML ({what}); {fix}") from None


def _toml_line(lines: list[str], place: Place) -> int | None:
    """tomllib keeps no positions, so look for the table's header and then for the key."""
    if not place:
        return None
    top, index = re.escape(str(place[0])), place[1] if place[1:] and isinstance(place[1], int) else 0
    headers = [n for n, line in enumerate(lines) if re.match(rf"\s*(\[+\s*{top}\s*]|{top}\s*=)", line)]
    if not headers:
        return None
    start = headers[min(index, len(headers) - 1)]
    key = next((part for part in place[1:] if isinstance(part, str)), None)
    for number, line in enumerate(lines[start + 1 :] if key and index < len(headers) else (), start + 1):
        if line.lstrip().startswith("["):
            break
        if re.match(rf"""\s*["']?{re.escape(key or "")}["']?\s*=""", line):
            return number + 1
    return start + 1


def _from_json_lines(path: Path, lines: list[str]) -> tuple[dict[str, Any], LineOf]:
    """A line is a goal, or else `{"rule": {...}}` or `{"budget": {...}}`."""
    document: dict[str, Any] = {}
    numbers: dict[Place, int] = {}
    for number, line in enumerate(lines, 1):
        if not (line := line.strip().lstrip("\ufeff")):
            continue
        try:
            row = json.loads(line, object_pairs_hook=_reject_duplicate_keys)
        except (ValueError, RecursionError) as error:
            what = str(error)
            if isinstance(error, json.JSONDecodeError):
                what = f"this is not JSON ({error.msg}, column {error.colno})"
            raise BadCharter(
                f"{path}:{number}: {what}; write one JSON object a line, as in {_EXAMPLE}"
            ) from None
        keys = list(row) if isinstance(row, dict) else None
        if keys == ["budget"]:
            if "budget" in document:
                raise BadCharter(
                    f"{path}:{number}: there is a budget on line {numbers['budget',]}; merge them"
                )
            document["budget"], numbers["budget",] = row["budget"], number
        else:
            part, row = ("rules", row["rule"]) if keys == ["rule"] else ("goals", row)
            numbers[part, len(document.setdefault(part, []))] = number
            document[part].append(row)
    return document, lambda place: numbers.get(place[:2]) or numbers.get(place[:1])


def _reject_duplicate_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for key, value in pairs:
        if key in found:
            raise ValueError(f"the key {key!r:.80} appears twice")
        found[key] = value
    return found


def _format_error(path: Path, line_of: LineOf, error: ErrorDetails) -> str:
    place = error["loc"][:4]
    if error["type"] == "clash":
        place = error["ctx"]["place"]
    line = line_of(place)
    named = "".join(f"[{part}]" if isinstance(part, int) else f".{part:.80}" for part in place)[1:]
    return f"{path}{f':{line}' if line else ''}: {f'{named}: ' if named else ''}{_explain(error)}"


def _explain(error: ErrorDetails) -> str:
    place, given = error["loc"], literal(error["input"])
    match error["type"]:
        case "extra_forbidden":
            owner = _MODEL_BY_SECTION[place[0]] if place[1:] else Charter
            return f"unknown key; {hint(str(place[-1]), owner.model_fields)}"
        case "missing" if place == ("goals",):
            return "there is no goal; add one under a line [[goals]], or as a JSON object on a line"
        case "missing":
            return f"it is missing; add {place[-1]}"
        case "list_type" if len(place) == 1:
            return f"this must be a list; begin each one with [[{place[0]}]], in double brackets"
        case "model_type":
            return f"{given} is not a table of keys and values"
        case "bool_parsing" | "bool_type" if place[-1] == "enabled":
            return f"{given} is not a boolean; write true, false, 1 or 0"
        case "value_error" | "clash":
            return error["msg"].removeprefix("Value error, ")
    return f"{given} is not valid: {error['msg'].replace('Input should', 'it must')}"
