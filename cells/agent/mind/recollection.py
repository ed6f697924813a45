"""What one turn knows from memory and from its tools, and what each of its prompts may show. No I/O.

A model that is shown a tool's earlier result takes it for the present, and does not call the tool. So a
prompt that offers the tool has the earlier call without its result, and without an answer that quoted it.
The prompt that words a reply has them, with their age, until the same call has given something else.
"""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from cells.agent.memory.threads import Source, Thread
from cells.agent.mind import prompts
from cells.agent.mind.sources import Known, digest, is_outdated, merged, quoted
from cells.agent.mind.state import Past, Self
from colony.llm import ChatMessage

ANSWERED = "I answered: "
_LAST_ANSWERS = 3


def current(threads: Iterable[Thread], past: Self | Past) -> list[Thread]:
    """Of an outdated exchange only the person's part is left, and of any other outdated thread nothing."""
    return [
        _without_quotes(thread) if is_outdated(thread.sources, past.calls) else thread
        for thread in threads
        if ANSWERED in thread.text or not is_outdated(thread.sources, past.calls)
    ]


def for_choosing(threads: Iterable[Thread], tools: Collection[str]) -> list[Thread]:
    return [_without_quotes(x) if any(source.tool in tools for source in x.sources) else x for x in threads]


def marked(threads: Iterable[Thread], past: Self | Past) -> list[Thread]:
    """A search finds what is outdated too, since it may be for what something used to be."""
    return [
        replace(x, text=f"(outdated) {x.text}") if is_outdated(x.sources, past.calls) else x for x in threads
    ]


def _without_quotes(thread: Thread) -> Thread:
    told = thread.text.partition(ANSWERED)[0] if ANSWERED in thread.text else ""
    return replace(thread, text=told.strip(), sources=())


def conversation(past: Self | Past) -> list[prompts.Episode]:
    """Return the exchanges with people, less those whose answer is outdated."""
    return [x for x in past.talk if not is_outdated(_sources_of(x, past), past.calls)]


def in_question(threads: Iterable[Thread], past: Self | Past) -> list[Source]:
    """Return what a message may be about: its threads' sources, and for "check it" the last answers'."""
    answers = [x for exchange in reversed(past.talk[-_LAST_ANSWERS:]) for x in _sources_of(exchange, past)]
    return [*(x for thread in threads for x in thread.sources), *answers]


def sources_of_answer(
    said: str, question: str, threads: Iterable[Thread], found: Iterable[Known], past: Self | Past
) -> list[Source]:
    known = [Known(x[-1].content, _sources_of(x, past)) for x in conversation(past)]
    return quoted(said, question, [*known, *(Known(x.text, x.sources) for x in threads), *found])


def add_exchange(past: Self | Past, question: str, said: str, sources: Sequence[Source], room: int) -> None:
    exchange = [prompts.user(question), ChatMessage("assistant", said)]
    prompts.fit(past.talk, exchange, room)
    past.talk.append(exchange)
    answers = {digest(x[-1].content) for x in past.talk}
    quotes = past.quotes | {digest(said): merged(sources)}
    past.quotes = {answer: sources for answer, sources in quotes.items() if sources and answer in answers}


def _sources_of(exchange: prompts.Episode, past: Self | Past) -> Sequence[Source]:
    return past.quotes.get(digest(exchange[-1].content), ())
