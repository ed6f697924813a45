"""One order for the threads that match a query by their words, their meaning or both. No I/O."""

from collections.abc import Mapping, Sequence

from cells.agent.memory.terms import scores, terms
from cells.agent.memory.threads import Thread

_WEIGHT_OF_WORDS = 0.5
"""What it counts to have all of the query's words, where to have its very meaning counts 1."""


def best(
    query: str, threads: Sequence[Thread], limit: int, similar: Mapping[int, float] | None = None
) -> list[Thread]:
    """Return the threads that match best, and of equal ones the latest.

    `similar` has, by `Thread.key`, those that are near enough in meaning. Any other must share a word.
    """
    # The versions of one topic count as equally near, or an old one could come before what replaced it.
    nearness: dict[tuple[str, str, bool], float] = {}
    for thread in threads:
        if similar and thread.key in similar:
            nearness[_topic(thread)] = max(similar[thread.key], nearness.get(_topic(thread), 0))
    shares = scores(terms(query), [f"{thread.topic} {thread.text}" for thread in threads])
    scored = [
        (score, thread)
        for share, thread in zip(shares, threads, strict=True)
        if (score := _WEIGHT_OF_WORDS * share + nearness.get(_topic(thread), 0))
    ]
    scored.sort(key=lambda pair: (-pair[0], -pair[1].written, pair[1].stage == "archived", -pair[1].number))
    return [thread for _, thread in scored[:limit]]


def _topic(thread: Thread) -> tuple[str, str, bool]:
    return thread.topic.casefold(), thread.kind, thread.trusted
