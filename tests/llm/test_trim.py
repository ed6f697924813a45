import random
from itertools import pairwise

from colony.llm import ChatMessage
from colony.llm.request import CompletionRequest, FunctionCall
from colony.llm.trim import trim_candidates

SYSTEM = ChatMessage("system", "Be brief.")


def exchange(number):
    call = FunctionCall("Look", f'{{"at": {number}}}')
    return ChatMessage("assistant", "", call), ChatMessage("tool", f"result {number} " * 9, call)


def test_a_long_run_of_calls_loses_its_oldest_and_keeps_the_task():
    task = ChatMessage("user", "Find the fault.")
    messages = SYSTEM, task, *(message for number in range(20) for message in exchange(number))
    found = trim_candidates(CompletionRequest(messages, trim=True), 256)
    assert len(found) > 5
    assert (found[0], found[-1]) == (messages, (SYSTEM, task, *exchange(19)))
    assert all(kept == (SYSTEM, task, *messages[2 - len(kept) :]) for kept in found)


def test_trimming_never_separates_a_call_from_its_result_or_from_its_question():
    dice = random.Random(0)
    for _ in range(100):
        messages, asked_before = [SYSTEM], {}
        for number in range(dice.randrange(1, 30)):
            if number and dice.random() < 0.6:
                messages += exchange(number)
                asked_before[messages[-1]] = next(m for m in reversed(messages) if m.role == "user")
            else:
                messages.append(ChatMessage("user", f"question {number}"))
        found = trim_candidates(CompletionRequest(tuple(messages), trim=True), 64)
        assert all(len(longer) > len(shorter) for longer, shorter in pairwise(found))
        for kept in found:
            assert (kept[0], kept[1].role, kept[-1]) == (SYSTEM, "user", messages[-1])
            for before, message in pairwise(kept):
                assert (before.role == "assistant") == (message.role == "tool")
                assert message.role != "tool" or (
                    before.call == message.call and asked_before[message] in kept
                )
