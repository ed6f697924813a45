import json
from datetime import date
from typing import Annotated, Any, Literal

import numpy as np
import pytest
from pydantic import BaseModel, Field, TypeAdapter

from colony.llm import BadAnswer, InvalidValue
from colony.llm.llama.grammar.compiling import json_rule
from colony.llm.llama.grammar.matcher import Grammar
from tests.llm.llama.grammar.rig import BYTES, START, STOP, admits, allowed, sampler, write


class Dog(BaseModel):
    kind: Literal["dog"]
    colour: Literal["red", 'a"b\\c\né'] | None = None


class Tree(BaseModel):
    children: list["Tree"] = []
    name: str = ""


@pytest.mark.parametrize(
    ("annotation", "good", "bad"),
    [
        (
            str,
            [r'"a\n\u00e9é한🙂"', '""', r'"\ud83d\ude42"'],
            ['"a\nb"', r'"\ud800"', r'"\x"', ' "a"', '"a" '],
        ),
        (Annotated[str, Field(min_length=1, max_length=2)], ['"éé"', r'"\n\n"'], ['""', '"abc"']),
        (Annotated[str, Field(max_length=0)], ['""'], ['"a"']),
        (Annotated[str, Field(max_length=3000)], [f'"{"a" * 3000}"'], [f'"{"a" * 3001}"']),
        (str, [f'"{"9" * 40}e999"'], []),
        (int, ["0", "-12", "9" * 19], ["01", "1.0", "-", "9" * 20]),
        (float, ["0", "-1.5e-3", "6.02E23"], [".5", "1.", "1e999", "0." + "3" * 18]),
        (Annotated[float, Field(ge=0, le=1)], ["0", "0.25", "1.0"], ["1.01", "-0.1", "2"]),
        (Annotated[float, Field(gt=0, le=0.95)], ["0.9", "0.95", "0.001"], ["0", "0.0", "0.951"]),
        (Annotated[float, Field(le=1)], ["-0.50", "0.50", "-12.0"], ["1.5"]),
        (Annotated[int, Field(gt=9)], ["10", "12345"], ["9", "-10"]),
        (
            date,
            ['"2024-02-29"', '"2000-02-29"'],
            ['"2023-02-29"', '"1900-02-29"', '"2024-02-30"', '"0000-01-01"'],
        ),
        (Annotated[list[int], Field(min_length=1, max_length=2)], ["[1]", "[1, 2]"], ["[]", "[1,2,3]"]),
        (list[int], ["[]", "[1,1]"], ["[1,]", "[1,  2]", "[ 1]", "[1,\n2]"]),
        (set[int], ["[1, 12, 2]"], ["[1, 2, 1]", "[0,-0]"]),
        (set[str], [r'["a", "a\"", "a,"]'], ['["a", "a"]', r'["a", "\u0061"]']),
        (list[set[int]], ["[[1], [1]]"], ["[[1], [1, 1]]"]),
        (set[tuple[int, int]], ["[[1, 1], [1, 2]]"], ["[[1, 1], [1,1]]"]),
        (set[int] | list[int], ["[1, 1]"], []),
        (
            list[Literal[2**53 + 1, 10**30, 5, "a"]],
            [f'[{2**53 + 1},{10**30},5,"a"]'],
            [f"[{2**53}]", "[9007]", "[6]"],
        ),
        (list[Literal[1.2345678901234567e-05, 0.5]], ["[1.2345678901234568e-05, 0.5]"], ["[1.2]"]),
        (tuple[int, str], ['[1,"a"]'], ["[1]", '[1,"a",2]']),
        (dict[str, int], ["{}", '{"a":1,"b":1}'], ['{"a":"b"}', '{"a":1,"a":2}']),
        (Any, ['{"a":[1,1,null,{}]}'], ["{a}"]),
        (
            Dog,
            ['{"kind":"dog"}', '{"kind": "dog", "colour": null}', r'{"kind":"dog","colour":"a\"b\\c\né"}'],
            ["{}", '{"kind":"dog","x":1}', '{"colour":null,"kind":"dog"}'],
        ),
        (Tree, ["{}", '{"name":"a"}', '{"children":[{}],"name":"a"}'], ['{,"name":"a"}', '{"children":[1]}']),
    ],
)
def test_a_grammar_admits_what_its_schema_does(vocabulary, annotation, good, bad):
    schema = TypeAdapter(annotation).json_schema()
    assert [document for document in good + bad if admits(vocabulary, schema, document)] == good


def test_a_tag_decides_whether_a_list_is_a_set(vocabulary):
    def branch(tag, unique):
        return {"properties": {"tag": {"const": tag}, "of": {"type": "array", "uniqueItems": unique}}}

    schema = {"type": "object", "anyOf": [branch("set", True), branch("list", False)]}
    assert admits(vocabulary, schema, '{"tag":"list","of":[1,1]}')
    assert not admits(vocabulary, schema, '{"tag":"set","of":[1,1]}')


def favouring(text):
    scores = np.zeros(BYTES, np.float32)
    scores[list(text.encode())] = np.arange(len(text), 0, -1)
    return scores.copy


@pytest.mark.parametrize(
    ("annotation", "liked", "written"),
    [
        (int, "7", "7" * 19),
        (Annotated[float, Field(ge=-1, lt=0)], "0.", "-0.00000000100000000"),
        (set[Literal["red", "rose", "blue"]], ',"red', '["red","rose","blue"]'),
        (set[Annotated[int, Field(ge=1, le=3)]], ",21", "[2,1,3]"),
        (set[Annotated[str, Field(pattern="^a{0,2}$")]], ',"', '["","a","aa"]'),
    ],
)
def test_a_model_that_repeats_itself_comes_to_an_end(vocabulary, annotation, liked, written):
    grammar = Grammar.from_schema(TypeAdapter(annotation).json_schema(), vocabulary)
    assert write(vocabulary, grammar, favouring(liked)).replace(" ", "") == written


def test_a_set_that_cannot_be_filled_is_a_bad_answer(vocabulary):
    schema = {"type": "array", "items": {"type": "boolean"}, "uniqueItems": True, "minItems": 3}
    with pytest.raises(BadAnswer, match="no token that continues"):
        write(vocabulary, Grammar.from_schema(schema, vocabulary), favouring("t"))


def test_a_whole_document_needs_no_further_step(vocabulary):
    for schema, text, ended in ({"type": "string"}, '"a"', True), ({}, "[1]", True), ({}, "1", False):
        grammar = Grammar.from_schema(schema, vocabulary)
        assert all(map(grammar.take, text.encode()))
        assert (grammar.may_end, grammar.ended) == (True, ended)


def test_a_string_holds_no_control_token_and_only_utf8(vocabulary):
    grammar = Grammar.from_schema({"type": "string"}, vocabulary)
    assert grammar.take(ord('"'))
    for token in START, STOP, 0xFF, 0xC0, 0x80:
        assert token not in allowed(grammar) and not grammar.take(token)
    assert grammar.take(0xED) and not grammar.take(0xA0)  # That would be a surrogate.


def test_a_control_token_cannot_stand_in_for_its_spelling(vocabulary):
    grammar = Grammar.from_schema({"const": "<|im_start|>"}, vocabulary)
    assert grammar.take(ord('"')) and allowed(grammar) == [ord("<")]


@pytest.mark.parametrize("temperature", [0, 1])
def test_a_lark_grammar_has_special_tokens_text_and_schemas(vocabulary, temperature):
    tags = json_rule(TypeAdapter(set[int]).json_schema())
    counts = json_rule(TypeAdapter(list[int]).json_schema())
    lark = rf'start: <[{START}]> "\"é\u0000=" /[^;]*/ ";" {counts} {tags} "\n" <[{STOP}]>'
    chooser = sampler(vocabulary, temperature=temperature)

    def follows(text):
        grammar, wishes = Grammar(lark, vocabulary), 100 * np.eye(BYTES, dtype=np.float32)
        tokens = [START, *f'"é\0={text}\n'.encode(), STOP]
        return all(chooser.sample(wishes[x].copy(), grammar) == x for x in tokens) and grammar.ended

    assert follows(f'[1,1] {"9" * 30} {{"a":1,"a":1}};[1,1][1,2]')
    assert not follows(";[1,1][1,1]")
    assert not follows(f";[{'9' * 20}][]")


def nested(depth):
    return {"type": "array", "items": nested(depth - 1)} if depth else {}


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"properties": {"id": {"not": {"type": "null"}}}}, "at id: 'not' is not supported"),
        ({"type": "string", "pattern": "^(?!a)"}, r"\(\?!a\).*look-around"),
        ({"type": "array", "minItems": 2, "maxItems": 1}, r"minItems \(2\) is greater"),
        ({"type": "integer", "minimum": 0.1, "maximum": 0.9}, "within its bounds"),
        ({"type": "integer", "minimum": 1e30}, "minimum is beyond"),
        ({"const": [{"a": 2**53 + 1}]}, "too long"),
        ({"type": "text"}, "Invalid type"),
        ({"enum": []}, "admits no value"),
        ({"enum": list(range(10_001))}, "10000 choices"),
        ({"oneOf": [{}, {}]}, "branches of a 'oneOf' may overlap"),
        ({"propertyNames": {"pattern": "a", "maxLength": 2}}, "only one of"),
        ({"$ref": "other.json"}, "outside the schema"),
        ({"$ref": "#/$defs/Gone"}, "points to no schema"),
        ({"properties": []}, "malformed"),
        (nested(70), "64 levels"),
        ({"type": "object", "properties": {str(n): {} for n in range(1001)}}, "1000 fields"),
        ({"anyOf": [{}] * 5000}, "5000 parts"),
        ({"anyOf": [{"format": "uri"}] * 1000}, "300000 characters"),
        ({"multipleOf": 5, "minimum": 1, "maximum": 4}, "no multiple"),
    ],
)
def test_a_schema_that_no_grammar_can_enforce_is_refused(vocabulary, schema, cause):
    with pytest.raises(InvalidValue, match=cause) as refusal:
        Grammar.from_schema(schema, vocabulary)
    assert len(str(refusal.value)) < 450 and "%json" not in str(refusal.value)


def test_a_wide_schema_and_a_deep_one_are_taken(vocabulary):
    wide = {"type": "object", "properties": {str(n): {"type": "integer"} for n in range(1000)}}
    assert admits(vocabulary, wide, '{"7":1,"999":2}')
    assert admits(vocabulary, nested(60), "[[[]]]")
    assert admits(vocabulary, {"enum": [f"unit-{n}" for n in range(10_000)]}, json.dumps("unit-9999"))
