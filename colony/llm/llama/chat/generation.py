"""Generate a reply from logits: think, and then write an answer or score the given options.

Each part is a generator that yields the tokens it wants evaluated and is sent the logits that follow them.
"""

from collections.abc import Generator
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from colony.llm.llama.chat.reply_format import ReplyFormat
from colony.llm.llama.chat.thought import Thinking
from colony.llm.llama.context import Logits
from colony.llm.llama.grammar.matcher import Grammar
from colony.llm.llama.sampling import Sampler
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.reply_text import AnswerStart, ReplyText
from colony.llm.request import Completion, CompletionRequest, OnText, Usage

Steps = Generator[list[int], Logits, Completion]


class GenerationTask(NamedTuple):
    request: CompletionRequest
    prompt: list[int]
    budget: int
    """The thinking budget in tokens. Unless it is 0, the prompt ends in an open thought."""
    room: int
    """The most tokens that may precede the answer."""
    options: list[list[int]]
    grammar: Grammar | None
    on_text: OnText | None


class ReplyGenerator:
    def __init__(self, format: ReplyFormat, vocabulary: Vocabulary) -> None:
        self._format = format
        self._vocabulary = vocabulary
        self._before_answer = Thinking(format, vocabulary, format.before_answer)
        self._before_call = Thinking(format, vocabulary, "")
        self._ends = vocabulary.stops | {end.id for *_, end in vocabulary.find_specials(format.after_answer)}

    def thinking(self, request: CompletionRequest) -> Thinking:
        return self._before_call if request.tools else self._before_answer

    def steps(self, task: GenerationTask) -> Steps:
        request, thinking = task.request, self.thinking(task.request)
        tokens, reasoning, spent = task.prompt.copy(), "", 0
        if task.budget:
            sampler = Sampler(request, self._vocabulary)
            reasoning, spent = yield from thinking.think(tokens, task.budget, sampler)
        logits = yield from thinking.reach_answer(tokens, task.room)
        if task.options:
            done = yield from _score(tokens, logits, task.options)
        elif task.grammar:
            done = yield from self._write_document(tokens, logits, task, task.grammar)
        else:
            done = yield from self._write_text(tokens, logits, task)
        output = spent + done.usage.output_tokens
        usage = Usage(prompt_tokens=len(task.prompt), output_tokens=output, reasoning_tokens=spent)
        return replace(done, reasoning=reasoning, usage=usage)

    def _write_text(self, tokens: list[int], logits: Logits, task: GenerationTask) -> Steps:
        """If the model opens a thought in its answer, close it at once."""
        request, thinking, ending = task.request, self._before_answer, self._format.after_thoughtful_answer
        text = ReplyText((*request.stop, ending) if task.budget and ending else request.stop, task.on_text)
        sampler, start = Sampler(request, self._vocabulary), AnswerStart(thinking.opening)
        output: list[int] = []
        while not (ended := (token := sampler.sample(logits)) in self._ends):
            if token == thinking.opening_token:
                output += thinking.empty
            else:
                output.append(token)
                if token not in thinking.markers:
                    text.add(start.add(self._vocabulary.piece(token)))
                    output += thinking.closing if start.opens else ()
            if text.stopped or len(output) >= request.max_tokens:
                break
            logits = yield tokens + output
        if start.held:
            text.add(start.held)
        usage = Usage(output_tokens=min(len(output), request.max_tokens))
        return Completion(text.finish(), truncated=not (ended or text.stopped), usage=usage)

    def _write_document(
        self, tokens: list[int], logits: Logits, task: GenerationTask, grammar: Grammar
    ) -> Steps:
        """The text spells out the special tokens that the grammar names."""
        sampler, text = Sampler(task.request, self._vocabulary), ReplyText((), task.on_text)
        output: list[int] = []
        while True:
            whole, token = grammar.may_end, sampler.sample(logits, grammar)
            if ended := whole and token in self._vocabulary.stops:
                break
            output.append(token)
            text.add(self._vocabulary.spelling(token))
            if (ended := grammar.ended) or len(output) >= task.request.max_tokens:
                break
            logits = yield tokens + output
        return Completion(text.finish(), truncated=not ended, usage=Usage(output_tokens=len(output)))


def _score(tokens: list[int], logits: Logits, options: list[list[int]]) -> Steps:
    totals = [0.0] * len(options)
    # Sorted, the prefixes are a depth-first walk of the options' trie, so each costs one token.
    for prefix in sorted({tuple(option[:size]) for option in options for size in range(len(option))}):
        if prefix:
            logits = yield [*tokens, *prefix]
        top = float(logits.max())
        normalizer = top + float(np.log(np.exp(logits - top).sum(dtype=np.float64)))
        for index, option in enumerate(options):
            if len(option) > len(prefix) and tuple(option[: len(prefix)]) == prefix:
                totals[index] += float(logits[option[len(prefix)]]) - normalizer
    return Completion(log_probabilities=tuple(totals))
