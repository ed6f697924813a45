"""Writes the reply to a person. The prompt contains no JSON, since a small model writes better that way.

This prompt offers no tools, so it may include untrusted news. If it does, turns with tools never see
the reply.
"""

from collections.abc import Sequence
from typing import NamedTuple

from cells.agent.memory.cell import Recall
from cells.agent.memory.threads import Source, Thread
from cells.agent.mind import prompts, turn_context
from cells.agent.mind.memory_view import MemoryView
from cells.agent.mind.provenance import ShownText, is_outdated
from cells.agent.mind.state import EgoState
from cells.agent.mind.thinker import ReplyStyle, think
from cells.agent.mind.turn_context import RECALLED, TurnKnowledge
from cells.text import clip, weigh
from colony.llm import ChatMessage

_MAX_NEWS_THREADS = 3


class WrittenReply(NamedTuple):
    text: str
    trusted: bool
    sources: list[Source]


async def write_reply(
    view: MemoryView,
    thinker: str,
    persona: str,
    style: ReplyStyle,
    question: str,
    findings: TurnKnowledge,
    context: int,
) -> WrittenReply:
    state: EgoState = view.ctx.state
    untrusted, query = view._replace(trusted=False), " ".join([*findings.searches, question])[:4000]
    found = await untrusted.recall(Recall(query, RECALLED, archive=True, renew=True, only="untrusted"))
    own, news = view.reads(state), findings.still_true(found.threads, state)[:_MAX_NEWS_THREADS]
    threads = findings.still_true(findings.threads, own)[: style.threads]
    results = [x for x in findings.results if not is_outdated(x.sources, own.calls)]
    view = untrusted if news else view

    system = ChatMessage("system", f"{persona} {style.prompt} {prompts.NOTES}")
    room, asked = context - prompts.size_of([system]), clip(question, context // 4)
    notes = _notes(findings, threads, news, results, room - context // 2)
    exchange = [prompts.user(f"{notes}\n\n{asked}".strip())]
    messages = [system, *prompts.fit(turn_context.conversation(view.reads(state)), exchange, room)]
    said = await think(view.ctx, thinker, messages, style.tokens, for_a_person=True, lane="talk")

    known = [*(ShownText(x.text, x.sources) for x in [*threads, *news]), *findings.read_again, *results]
    sources = turn_context.sources_of_answer(said, question, known, view.reads(state))
    sources += [source for source in findings.chosen if not is_outdated([source], own.calls)]
    for past in view.writes(state):
        turn_context.add_exchange(past, asked, said, sources, room)
    return WrittenReply(said, view.trusted, sources)


def _notes(
    findings: TurnKnowledge,
    threads: Sequence[Thread],
    news: Sequence[Thread],
    results: Sequence[ShownText],
    room: int,
) -> str:
    """The newest results come last. If room is short, older text is cut first."""
    fresh = clip("\n".join(result.text for result in results), room)
    again = clip("\n".join(result.text for result in findings.read_again), room - weigh(fresh))
    memories = [line for some in (threads, news) for line in prompts.memories(some, findings.now)]
    old = clip("\n".join([*findings.times, *memories]), room - weigh(again + fresh))
    return "\n".join(filter(None, [old, again, fresh]))
