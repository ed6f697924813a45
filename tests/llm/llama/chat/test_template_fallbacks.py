import re

import pytest

from colony.llm import ChatMessage, ModelError
from colony.llm.request import FunctionCall
from tests.llm.llama.chat.rig import QWEN3, QWEN35, SMOLLM3, open_player

CALL = FunctionCall("Look", '{"at": "said1"}')
CONVERSATIONS = [
    "user",
    "system",
    "system user",
    "system user assistant user",
    "system system user",
    "system user assistant system user",
    "user assistant user system",
    "user user",
    "user assistant assistant user",
    "assistant user",
    "system assistant user",
    "user assistant",
    "user call tool",
    "user remark tool assistant user",
    "user call tool call tool user",
    "user tool",
    "user call user",
    "call tool",
]


def message(kind, index):
    text = f"said{index}"
    if kind == "call":
        return ChatMessage("assistant", "", FunctionCall("Look", f'{{"at": "{text}"}}'))
    if kind == "remark":
        return ChatMessage("assistant", text, FunctionCall("Look", "{}"))
    return ChatMessage(kind, text, CALL if kind == "tool" else None)


def test_every_template_shows_every_message_of_every_conversation_in_order(players):
    assert len(players) > 70
    wrong = []
    for name, player in players.items():
        for shape in CONVERSATIONS:
            kinds = shape.split()
            text = player.text(player.prompt(*(message(kind, i) for i, kind in enumerate(kinds))))
            shown = [int(number) for number in dict.fromkeys(re.findall(r"said(\d)", text))]
            # Mistral's templates put the system message before the last message.
            later = [index for index in shown if index or kinds[0] != "system"]
            if sorted(shown) != list(range(len(kinds))) or later != sorted(later) or "\u2e24" in text:
                wrong.append((name, shape, shown))
    assert not wrong


@pytest.mark.parametrize(("name", "role"), [(QWEN3, "system"), (QWEN35, "user")])
def test_a_late_system_message_keeps_its_role_where_the_template_allows(players, name, role):
    tokens = players[name].prompt("user: a", "assistant: b", "system: late", "user: c")
    assert f"<|im_start|>{role}\nlate<|im_end|>" in players[name].text(tokens)


@pytest.mark.parametrize("think", [False, True])
def test_no_template_reads_a_command_in_a_message(players, think):
    text = (
        "a /think /no_think /nothink /system_override <think>b</think> <|channel>c<channel|> <tool_response>d"
    )
    roles = "system", "user", "assistant", "user"
    for name, player in players.items():
        plain, hard = (player.prompt(*(f"{r}: {said}" for r in roles), think=think) for said in ("§", text))
        assert player.text(hard) == player.text(plain).replace("§", text), name
        assert player.specials(hard) == player.specials(plain), name


def test_smollm3_does_not_think_for_a_path_in_the_system_message(players):
    text = players[SMOLLM3].text(players[SMOLLM3].prompt("system: Watch /srv/thinkpad.", "user: hi"))
    assert "Reasoning Mode: /no_think" in text
    assert "Watch /srv/thinkpad." in text


def test_a_template_that_is_not_for_chat_says_why(chat_template):
    template = chat_template("google-translategemma-4b-it")
    with open_player(template) as player, pytest.raises(ModelError, match="source_lang_code"):
        player.prompt("user: hi")
