"""The conversations that every contender is given, sized in the model's own tokens."""

import ctypes
import random
from collections.abc import Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

import anyio
import llama_cpp

from colony.llm import ChatMessage, ModelError
from colony.llm.llama.native import initialize

MEMBERS, ROUNDS = 8, 3
EVIDENCE_TOKENS, ROLE_TOKENS, ROUND_TOKENS, REPLY_TOKENS = 600, 60, 80, 32
LANE_TOKENS = 1280
# What a ChatML template adds to a message. The sizes above include it.
_FRAME_TOKENS = 5

_SEATS = "Operator", "Skeptic", "Historian", "Auditor", "Plumber", "Defender", "Economist", "Judge"
_SERVICES = "backup", "proxy", "database", "mail", "indexer", "printer", "scheduler", "resolver"
_EVENTS = "was restarted", "ran out of memory", "answered slowly", "lost its disk", "came back", "timed out"
# No contender is made to ignore the end of a reply, so the question asks for a long one.
_QUESTION = "\nExplain in several long paragraphs what went wrong and what should be done."


@dataclass(frozen=True)
class ContenderReply:
    text: str
    evaluated: int
    """Prompt tokens that were not in a cache."""
    generated: int


Chat = Callable[[int, list[ChatMessage], int], Awaitable[ContenderReply]]
"""Answers a member's conversation greedily. The last argument is the limit on tokens."""


class TextGenerator:
    """Makes up log-like text of an exact length."""

    def __init__(self, path: Path) -> None:
        initialize()
        params = llama_cpp.llama_model_default_params()
        # With no list of devices llama.cpp would open each GPU, which takes some of its memory.
        no_devices = ctypes.c_void_p()
        params.vocab_only, params.devices = True, ctypes.addressof(no_devices)
        model = llama_cpp.llama_model_load_from_file(bytes(path), params)
        if not model:
            raise ModelError(f"llama.cpp cannot load {path}")
        self.model = model
        """It has a vocabulary and a template, and no weights."""
        self._vocabulary = llama_cpp.llama_model_get_vocab(model)
        self._random = random.Random(0)

    def text(self, tokens: int, start: str = "", end: str = "") -> str:
        words = self._words()
        while self.count(start + end) < tokens - _FRAME_TOKENS:
            start += f" {next(words)}"
        return start + end

    def question(self, tokens: int = ROUND_TOKENS) -> ChatMessage:
        return ChatMessage("user", self.text(tokens - _FRAME_TOKENS, "News:", _QUESTION))

    def count(self, text: str) -> int:
        data, no_room = text.encode(), (llama_cpp.llama_token * 0)()
        return -int(llama_cpp.llama_tokenize(self._vocabulary, data, len(data), no_room, 0, False, False))

    def _words(self) -> Iterator[str]:
        choose = self._random.choice
        while True:
            sentence = f"The {choose(_SERVICES)} service {choose(_EVENTS)} on node {choose(range(9))}."
            yield from sentence.split()


@dataclass(frozen=True)
class Council:
    systems: list[ChatMessage]
    questions: list[ChatMessage]
    reply_tokens: int = REPLY_TOKENS

    @classmethod
    def write(cls, writer: TextGenerator, members: int, *, shared: bool = True) -> "Council":
        """Unless the evidence is `shared`, each member has its own, which differs from the first word."""
        seats = _SEATS[:members]
        if shared:
            evidence = [writer.text(EVIDENCE_TOKENS, "Evidence:")] * members
        else:
            evidence = [writer.text(EVIDENCE_TOKENS, f"{seat}'s evidence:") for seat in seats]
        roles = [writer.text(ROLE_TOKENS + _FRAME_TOKENS, f"{seat}, you recall:") for seat in seats]
        systems = [ChatMessage("system", "\n".join(parts)) for parts in zip(evidence, roles, strict=True)]
        return cls(systems, [writer.question() for _ in range(ROUNDS)])

    def for_practice(self) -> "Council":
        """Return one round of the same size, which leaves nothing in a cache that this council could use."""
        systems = [ChatMessage("system", f"A drill. {system.content}") for system in self.systems]
        return Council(systems, self.questions[:1])


@dataclass
class CouncilTiming:
    seconds: float = 0.0
    replies: list[ContenderReply] = field(default_factory=list)


async def time_council(council: Council, chat: Chat) -> CouncilTiming:
    """Ask all members at once, round by round. A short call before the timing warms up the contender."""
    await chat(0, [ChatMessage("user", "Count to fifty.")], REPLY_TOKENS)
    sitting, histories = CouncilTiming(), [[system] for system in council.systems]

    async def turn(member: int, question: ChatMessage) -> None:
        said = await chat(member, [*histories[member], question], council.reply_tokens)
        histories[member] += question, ChatMessage("assistant", said.text)
        sitting.replies.append(said)

    began = anyio.current_time()
    for question in council.questions:
        async with anyio.create_task_group() as group:
            for member in range(len(histories)):
                group.start_soon(turn, member, question)
    sitting.seconds = anyio.current_time() - began
    return sitting
