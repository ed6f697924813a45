"""Param types and validation that the agent cells share."""

from typing import Annotated

from msgspec import Meta

from colony import seconds

Command = Annotated[list[str], Meta(max_length=100)]
"""A program and its arguments. It runs without a shell."""


def duration(name: str, value: str, shortest: str = "1s", longest: str = "366d") -> float:
    try:
        length = seconds(value)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    if not seconds(shortest) <= length <= seconds(longest):
        raise ValueError(f"{name} is {value}; it must be from {shortest} to {longest}")
    return length
