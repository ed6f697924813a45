"""Convert a verdict's type to options to vote on, and the winning option to a value of that type. No I/O."""

import sys
from enum import Enum
from itertools import permutations
from typing import Any, Literal, get_args, get_origin

from cells.council.ballots import Line
from cells.text import hint

MAX_OPTIONS = 26


class VerdictType:
    def __init__(self, verdict: Any) -> None:
        self.is_line = verdict is Line
        self.choices: dict[str, Any] = {}
        """Each option's value."""
        self.details: dict[str, Any] | None = None
        """The JSON Schema of a pydantic model's other fields."""
        self._model: Any = None
        self._field = ""
        if self.is_line:
            return
        # Avoid importing pydantic: a watch with no model does not need it, and a model class has loaded it.
        pydantic = sys.modules.get("pydantic")
        if pydantic and isinstance(verdict, type) and issubclass(verdict, pydantic.BaseModel):
            verdict = self._split_model(verdict)
        if (pairs := _choices(verdict)) is None:
            raise TypeError(
                f"the verdict {verdict!r:.80} has nothing to vote on; "
                "use bool, an Enum, a Literal, a list of words, or a pydantic model with such a field"
            )
        self.choices = dict(pairs)
        if not 2 <= len(self.choices) == len(pairs) <= MAX_OPTIONS or not all(map(str.strip, self.choices)):
            raise ValueError(f"a verdict has 2 to {MAX_OPTIONS} different options, and none is empty")
        for short, long in permutations(self.choices, 2):
            if long.startswith(short):
                raise ValueError(
                    f"the option {long!r} begins with {short!r}, so a vote cannot tell them apart"
                )

    def option_of(self, choice: object) -> str:
        """Return the option's name, given that name or the option's value."""
        for option, value in self.choices.items():
            if choice == option or choice is value or (type(choice) is type(value) and choice == value):
                return option
        raise ValueError(f"{choice!r:.80} is no option of the verdict; {hint(str(choice), self.choices)}")

    def value(self, option: str, details: dict[str, Any]) -> Any:
        """Raises `ValueError` if the details do not fit."""
        choice = self.choices[option]
        if self._model is None:
            return choice
        return self._model.model_validate({**details, self._field: choice}, strict=False)

    def _split_model(self, model: Any) -> Any:
        for name, field in model.model_fields.items():
            if _choices(field.annotation):
                self._model, self._field = model, field.alias or name
                schema = model.model_json_schema()
                del schema["properties"][self._field]
                schema["required"] = [x for x in schema.get("required", ()) if x != self._field]
                self.details = schema if schema["properties"] else None
                return field.annotation
        return model


def _choices(verdict: Any) -> list[tuple[str, Any]] | None:
    if verdict is bool:
        return [("yes", True), ("no", False)]
    if isinstance(verdict, type) and issubclass(verdict, Enum):
        return [(x.value if isinstance(x.value, str) else x.name.lower(), x) for x in verdict]
    if get_origin(verdict) is Literal:
        verdict = get_args(verdict)
    return [(str(x), x) for x in verdict] if isinstance(verdict, list | tuple) else None
