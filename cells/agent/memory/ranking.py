"""Ranks the threads that match a query by their words, their meaning or both. No I/O."""

from collections.abc import Mapping, Sequence

from cells.agent.memory.terms import scores, terms
from cells.agent.memory.threads import Thread

_WEIGHT_OF_WORDS = 0.5
"""The score for containing all of the query's words. An identical meaning scores 1."""


def best(
    query: str, threads: Sequence[Thread], limit: int, similar: Mapping[int, float] | None = None
) -> list[Thread]:
    """Return the threads that match best. On a tie, the latest comes first.

    `similar` maps `Thread.key` to similarity, for threads that are close enough. Others must share a word.
    """
    # All versions of a topic get the same similarity, or an old one could rank above its replacement.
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
