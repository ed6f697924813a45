"""Model errors. Those that are also a ValueError are the request's fault, and a retry does not help."""

from colony.errors import ColonyError


class ModelError(ColonyError):
    """A model could not be found or loaded, or could not answer."""

    transient = True


class InvalidValue(ModelError, ValueError):
    """A spec is out of range, or the model can never accept the request.

    Because it is a ValueError, msgspec and the door treat it as a bad param, and a turn treats it as a bug
    and not as an outage.
    """


class TooLong(ModelError, ValueError):
    """A prompt and its reply do not fit a lane."""


class BadAnswer(ModelError, ValueError):
    """The answer is empty, was cut off, or does not fit its schema."""


class NoSuchFile(ModelError):
    """The repository exists, but none of its files matches the name."""


class OverBudget(ModelError):
    """A model's weights and lanes do not fit beside what is already loaded."""


class ModelBroken(ModelError):
    """A loaded model can no longer answer, and must be opened again."""


def check_choice(name: str, value: object, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise InvalidValue(f"{name} is {value!r:.80}; it must be one of {', '.join(choices)}")


def check_range(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int) or isinstance(value, bool) or not low <= value <= high:
        raise InvalidValue(f"{name} is {value!r:.80}; it must be a whole number from {low} to {high}")


def check_number(name: str, value: object, low: float, high: float) -> None:
    if not isinstance(value, int | float) or isinstance(value, bool) or not low <= value <= high:
        raise InvalidValue(f"{name} is {value!r:.80}; it must be from {low} to {high}")
