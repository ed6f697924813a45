import datetime
import enum
import json
from typing import Any, Literal

import pytest
from pydantic import BaseModel, Field, create_model

from colony.llm import ChatMessage
from colony.llm.request import FunctionCall, FunctionSpec
from colony.llm.tools import PydanticTools
from tests.llm.llama.chat.rig import GEMMA4, GPT_OSS, QWEN3, QWEN35, open_player

ASK = "user: Do it."
FALLBACK = "Call one of these tools."


class Level(enum.Enum):
    LOW = "low"
    LOWER = "lower"


class Place(BaseModel):
    x: int = Field(ge=0, le=9)


class Note(BaseModel):
    """Write a note."""

    text: str = Field(max_length=40, description="What it says")
    count: int = Field(1, ge=0, le=99)
    urgent: bool = False
    level: Level | None = None
    title: str | None = Field(None, max_length=4)


class NoteDay(BaseModel):
    """Note a day."""

    day: datetime.date
    code: str = Field(pattern=r"^[A-Z]{2}\d$")
    ratio: float | None = Field(None, ge=0, le=1)


class Mark(BaseModel):
    """Mark places."""

    places: list[Place] = Field(max_length=2)
    either: Literal["12", 12]


class Done(BaseModel):
    """Stop."""


FLAT, ALL = PydanticTools([Note, NoteDay, Done]), PydanticTools([Note, NoteDay, Mark, Done])
# As SmolLM3's own template does, it lists the tools and describes a call, but renders none.
DESCRIBES_CALLS = """{% if tools %}<|im_start|>system
{% for tool in tools %}{{ tool | string }}{% endfor %}<tool_call>
{"name": <function-name>, "arguments": <args-json-object>}
</tool_call><|im_end|>{% endif %}
{% for m in messages %}<|im_start|>{{ m.role | replace("tool", "user") }}
{{ m.content }}<|im_end|>{% endfor %}<|im_start|>assistant
"""


@pytest.fixture(scope="module")
def qwen35(chat_template):
    """As in the real vocabulary, </parameter> is no token."""
    markers = ["<|im_start|>", "<|im_end|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
    with open_player(chat_template(QWEN35), markers=markers) as player:
        yield player


def answered(name, arguments, result="ok"):
    call = FunctionCall(name, json.dumps(arguments))
    return ChatMessage("assistant", "", call), ChatMessage("tool", result, call)


def is_native(player, toolbox):
    return FALLBACK not in player.text(player.prompt(ASK, tools=toolbox.specs()))


def test_random_weights_make_only_valid_calls_in_every_template(players, qwen35):
    called = set()
    for index, (name, player) in enumerate([*players.items(), *[("bare", qwen35)] * 9]):
        toolbox = ALL if is_native(player, ALL) else FLAT
        for seed in range(3):
            plan = player.plan(ASK, tools=toolbox.specs(), max_tokens=900, think=seed)
            done = player.play_at_random(plan, 3 * index + seed)
            assert not done.truncated, name
            called.add(type(toolbox.read(done.call).tool))
    assert called == {Note, NoteDay, Mark, Done}


def test_most_templates_have_native_calls(players):
    flat, nested = ({name for name in players if is_native(players[name], x)} for x in (FLAT, ALL))
    assert len(flat) >= 60
    assert flat - nested == {GEMMA4, "MiniMax-M3"}
    assert nested >= {QWEN35, QWEN3, GPT_OSS, "meta-llama-Llama-3.1-8B-Instruct", "Kimi-K2-Instruct"}
    assert not flat & {"LFM2-8B-A1B", "deepseek-ai-DeepSeek-V3.1", "ibm-granite-granite-3.3-2B-Instruct"}


def test_a_call_as_its_template_renders_it_is_allowed_and_read_back(players):
    arguments = {
        "text": 'if a < b:\n  print("12")',
        "count": 12,
        "urgent": True,
        "level": "lower",
        "title": "12",
    }
    checked = 0
    for name, player in players.items():
        if is_native(player, FLAT) and not name.startswith("LFM2.5"):  # It quotes strings as Python does.
            reply = player.chat._format.reply
            whole = player.text(player.prompt(ASK, *answered("Note", arguments), tools=FLAT.specs()))
            written = reply.body(whole.partition("Do it.")[2]).lstrip()
            done, _ = player.play(player.plan(ASK, tools=FLAT.specs(), max_tokens=900), written)
            assert (done.call.name, json.loads(done.call.arguments)) == ("Note", arguments), name
            checked += 1
    assert checked > 55


@pytest.mark.parametrize(
    ("name", "written"),
    [
        (QWEN35, "<tool_call>\n<function=Note>\n<parameter=text>\nhi\n</parameter>\n</function>"),
        (QWEN3, '<tool_call>\n{"name": "Note", "arguments": {"text": "hi"}'),
        (GPT_OSS, ' to=functions.Note<|channel|>commentary json<|message|>{"text":"hi"}'),
        (GEMMA4, '<|tool_call>call:Note{text:<|"|>hi<|"|>}'),
        ("meta-llama-Llama-3.1-8B-Instruct", '{"name": "Note", "parameters": {"text": "hi"}'),
        ("Mistral-Small-3.2-24B-Instruct-2506", '[TOOL_CALLS]Note[CALL_ID]call00001[ARGS]{"text": "hi"}'),
    ],
)
def test_the_model_writes_its_own_format_after_a_result_and_a_thought(players, name, written):
    player = players[name]
    thought = ["Hm."] if player.chat._format.reply.opening else []
    plan = player.plan(ASK, *answered("Done", {}), tools=FLAT.specs(), think=True)
    done, _ = player.play(plan, *thought, written)
    assert (FLAT.read(done.call).tool, done.text, done.reasoning) == (
        Note(text="hi"),
        written,
        "".join(thought),
    )


@pytest.mark.parametrize(
    ("field", "written", "value"),
    [
        (str, "", ""),
        (str, "null", "null"),
        (str, "\n <b>é</b> \n", "\n <b>é</b> \n"),
        (str | None, "None", None),
        (str | None, "null", None),
        (str | None, "nullable", "nullable"),
        (bool, "true", True),
        (bool, "False", False),
        (int | None, "None", None),
        (int | None, "null", None),
        (float, "-1.5", -1.5),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (Any, '["</parameter>"]', ["</parameter>"]),
        (int | str, '"12"', "12"),
    ],
)
def test_qwen35_values_are_read_by_their_type(qwen35, field, written, value):
    player, toolbox = qwen35, PydanticTools([create_model("Set", to=(field, ...))])
    call = f"<tool_call>\n<function=Set>\n<parameter=to>\n{written}\n</parameter>\n</function>"
    done, _ = player.play(player.plan(ASK, tools=toolbox.specs()), call)
    assert (done.text, toolbox.read(done.call).tool.to) == (call, value)


def test_a_call_that_is_cut_off_says_so(players):
    player = players[QWEN35]
    done = player.play_at_random(player.plan(ASK, tools=FLAT.specs(), max_tokens=3), 0)
    assert (done.truncated, done.call) == (True, None)


def test_gpt_oss_sees_the_choices_of_an_enum_and_the_type_of_an_optional(players):
    text = players[GPT_OSS].text(players[GPT_OSS].prompt(ASK, tools=FLAT.specs()))
    assert "// Write a note.\ntype Note = (_: {\n// What it says\ntext: string" in text
    assert 'level?: "low" | "lower"' in text
    assert "title?: string | null" in text


def test_a_recursive_tool_keeps_its_definition(players):
    class Tree(BaseModel):
        children: list["Tree"] = Field(max_length=1)

    player, toolbox = players[QWEN35], PydanticTools([Tree])
    assert '"$defs": {"Tree"' in player.text(player.prompt(ASK, tools=toolbox.specs()))
    assert toolbox.read(player.play_at_random(player.plan(ASK, tools=toolbox.specs()), 0).call)


def test_a_template_that_only_describes_calls_gets_them_in_its_messages():
    with open_player(DESCRIBES_CALLS, markers=["<|im_start|>", "<|im_end|>", "<tool_call>"]) as player:
        turns = ASK, *answered("Note", {"text": 'a "b"'}, "saved")
        text = player.text(player.prompt(*turns, tools=FLAT.specs()))
        call = '<tool_call>\n{"name": "Note", "arguments": {"text": "a \\"b\\""}'
        assert f"assistant\n{call}}}\n</tool_call><|im_end|><|im_start|>user\nsaved" in text
        assert "'description': 'Write a note.'" in text
        done, _ = player.play(player.plan(*turns, tools=FLAT.specs()), call)
        assert FLAT.read(done.call).tool == Note(text='a "b"')


def test_no_part_of_a_tool_or_a_call_spells_a_special_token(players):
    for name, player in players.items():

        def specials(text, player=player):
            properties = {text: {"type": "string", "description": text, "enum": [text], "default": text}}
            tool = FunctionSpec(text, text, {"type": "object", "properties": properties, "required": [text]})
            turns = ASK, *answered(text, {text: text}, text)
            prompt = player.chat._format.render(player.request(*turns, tools=(tool,))).prompt
            return player.specials(prompt.encode())

        if player.chat._format.calls:
            assert specials("".join(player.vocabulary.specials)) == specials("a"), name


def test_the_next_call_of_an_agent_repeats_all_of_the_prompt(players):
    for name in QWEN35, GPT_OSS:
        player, turns = players[name], (ASK, *answered("Done", {}))
        plan = player.plan(*turns, tools=FLAT.specs())
        prompt, following = next(plan.steps), player.prompt(*turns, *turns[1:], tools=FLAT.specs())
        assert following[: len(prompt)] == prompt
        assert plan.boundaries[-1] == len(prompt) - 1
        assert "Write a note." in player.text(prompt[: plan.boundaries[0]])


@pytest.mark.parametrize("name", [GPT_OSS, "google-gemma-2-2b-it"])
def test_the_model_is_told_how_a_date_is_written(players, name):
    tool = create_model("Book", day=(datetime.date | None, Field(None, description="When")))
    player, schema = players[name], tool.model_json_schema()
    for how in {"tools": PydanticTools([tool]).specs()}, {"json_schema": schema}:
        text = player.text(player.prompt(ASK, **how))
        assert "When" in text
        assert text.count("YYYY-MM-DD") == 1
