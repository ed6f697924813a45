"""Selects the feed items to show to a mind, and formats them. No I/O."""

from collections.abc import Sequence
from random import Random
from typing import NamedTuple

from cells.agent.feeds.messages import FeedItem, News
from cells.agent.memory.terms import terms
from cells.agent.memory.threads import Thread
from cells.text import ago, clip, one_line, weigh

_READOUT_BYTES = 2200
_MIN_SHARED_WORDS = 3


class Pick(NamedTuple):
    item: FeedItem
    topic: str | None
    """The topic of the thread that it matches, or None for a random pick."""


def select_items(
    items: Sequence[FeedItem], threads: Sequence[Thread], max_matches: int, random_picks: int, random: Random
) -> tuple[list[Pick], int]:
    """Return the best matches and then the random picks, and how many matches there was no room for.

    Without the random picks, a mind would only see news on topics that it already has.
    """
    live = [(thread, terms(thread.topic), thread.terms) for thread in threads if thread.stage == "live"]
    matches, others = [], []
    for item in items:
        words = terms(f"{item.title} {item.summary}")
        fits = [
            (thread.kind == "interest", len(words & whole), thread.topic)
            for thread, topic, whole in live
            if len(words & topic) >= min(2, len(topic) or 1) or len(words & whole) >= _MIN_SHARED_WORDS
        ]
        if fits:
            matches.append((max(fits), item))
        else:
            others.append(item)
    matches.sort(key=lambda match: match[0][:2], reverse=True)
    picks = [Pick(item, fit[2]) for fit, item in matches[:max_matches]]
    picks += [Pick(item, None) for item in random.sample(others, min(random_picks, len(others)))]
    return picks, max(len(matches) - max_matches, 0)


def format_picks(news: News, picks: Sequence[Pick], crowded_out: int, now: float) -> str:
    lines = [f"{len(picks)} of {len(news.items) + news.left_out} new items."]
    if crowded_out:
        lines[0] += f" {crowded_out} more matched, and were left out."
    if news.unread:
        lines.append(one_line(f"These feeds could not be read: {', '.join(news.unread)}", 200))
    share = (_READOUT_BYTES - weigh("\n".join(lines))) // max(len(picks), 1) - 1
    for item, topic in picks:
        age = "undated" if item.published is None else ago(item.published, now)
        why = "at random" if topic is None else f"on {clip(topic, 25)}"
        line = f"- ({clip(item.feed, 20)}, {age}, {why}) {item.title}"
        link = f" <{item.link}>" if item.link and weigh(line + item.link) + 3 <= share else ""
        lines.append(clip(f"{line}: {item.summary}" if item.summary else line, share - weigh(link)) + link)
    return "\n".join(lines)
