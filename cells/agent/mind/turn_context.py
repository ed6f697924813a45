"""Chooses which recalled threads and tool results each prompt of a turn may show. No I/O.

A model that sees a tool's earlier result treats it as current, and does not call the tool. So a
prompt that offers the tool shows the earlier call without its result, and without an answer that quoted it.
The prompt for the reply shows both, with their age, until the same call returns a different result.
"""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from cells.agent.memory.threads import Source, Thread
from cells.agent.mind import prompts
from cells.agent.mind.provenance import ShownText, digest, is_outdated, merged, quoted
from cells.agent.mind.state import EgoState, TrustedHistory
from colony.llm import ChatMessage

ANSWERED = "I answered: "
SHOWN, RECALLED = 4, 16
"""More threads are recalled than shown, since some may be outdated."""
_LAST_ANSWERS = 3


@dataclass
class TurnKnowledge:
    now: float = 0.0
    times: list[str] = field(default_factory=list)
    """Lines on how much time has passed."""
    threads: list[Thread] = field(default_factory=list)
    searches: list[str] = field(default_factory=list)
    results: list[ShownText] = field(default_factory=list)
    """The results of the calls that the model chose."""
    chosen: list[Source] = field(default_factory=list)
    read_again: list[ShownText] = field(default_factory=list)
    """The results of the calls that were repeated for the reply, where they had changed."""
    called: dict[str, str] = field(default_factory=dict)
    """The topic of each call of this turn, by `Source.call`."""

    def still_true(self, threads: Iterable[Thread], past: EgoState | TrustedHistory) -> list[Thread]:
        """Leave out earlier results of the calls that the model chose: the new ones are in the prompt."""
        topics = {self.called[source.call] for source in self.chosen}
        return current([thread for thread in threads if thread.topic not in topics], past)


def current(threads: Iterable[Thread], past: EgoState | TrustedHistory) -> list[Thread]:
    """Drop outdated threads. For an outdated exchange with a person, keep only the person's part."""
    return [
        _without_quotes(thread) if is_outdated(thread.sources, past.calls) else thread
        for thread in threads
        if ANSWERED in thread.text or not is_outdated(thread.sources, past.calls)
    ]


def for_choosing(
    threads: Iterable[Thread], tools: Collection[str], past: EgoState | TrustedHistory
) -> list[Thread]:
    """A note is shown whole, since the agent kept it in order to have it later."""
    shown: list[Thread] = []
    for thread in threads:
        if thread.kind == "note":
            shown += marked([thread], past)
        else:
            on_offer = any(source.tool in tools for source in thread.sources)
            shown += [_without_quotes(x) if on_offer else x for x in current([thread], past)]
    return shown


def marked(threads: Iterable[Thread], past: EgoState | TrustedHistory) -> list[Thread]:
    """Mark outdated threads instead of dropping them, since a search may be for an earlier value."""
    return [
        replace(x, text=f"(outdated) {x.text}") if is_outdated(x.sources, past.calls) else x for x in threads
    ]


def _without_quotes(thread: Thread) -> Thread:
    told = thread.text.partition(ANSWERED)[0] if ANSWERED in thread.text else ""
    return replace(thread, text=told.strip(), sources=())


def conversation(past: EgoState | TrustedHistory) -> list[prompts.EpisodeMessages]:
    """Return the exchanges with people, except those whose answer is outdated."""
    return [x for x in past.talk if not is_outdated(_sources_of(x, past), past.calls)]


def sources_referred_to(threads: Iterable[Thread], past: EgoState | TrustedHistory) -> list[Source]:
    """Return the sources that a message may refer to: its threads', and the last answers' ("check it")."""
    answers = [x for exchange in reversed(past.talk[-_LAST_ANSWERS:]) for x in _sources_of(exchange, past)]
    return [*(x for thread in threads for x in thread.sources), *answers]


def sources_of_answer(
    said: str, question: str, notes: Iterable[ShownText], past: EgoState | TrustedHistory
) -> list[Source]:
    answers = [ShownText(x[-1].content, _sources_of(x, past)) for x in conversation(past)]
    return quoted(said, question, [*answers, *notes])


def add_exchange(
    past: EgoState | TrustedHistory, question: str, said: str, sources: Sequence[Source], room: int
) -> None:
    exchange = [prompts.user(question), ChatMessage("assistant", said)]
    prompts.fit(past.talk, exchange, room)
    past.talk.append(exchange)
    answers = {digest(x[-1].content) for x in past.talk}
    quotes = past.quotes | {digest(said): merged(sources)}
    past.quotes = {answer: sources for answer, sources in quotes.items() if sources and answer in answers}


def _sources_of(exchange: prompts.EpisodeMessages, past: EgoState | TrustedHistory) -> Sequence[Source]:
    return past.quotes.get(digest(exchange[-1].content), ())
