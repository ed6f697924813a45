"""Schemas as people write them, filled by random weights and judged by pydantic or jsonschema."""

import enum
import ipaddress
import re
import uuid
from collections import deque
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from fractions import Fraction
from pathlib import Path
from types import MappingProxyType
from typing import Annotated, Literal, NamedTuple
from zoneinfo import ZoneInfo

import anyio
import pydantic
import pytest
from pydantic import BaseModel, ConfigDict, Field, create_model
from typing_extensions import TypedDict

from benchmarks.llm.sampling import open_vocabulary
from colony.llm import BadAnswer, ChatMessage, InvalidValue, Model, ModelSpec, open_model
from colony.llm.answer_schema import AnswerSchema
from colony.llm.prompt_instructions import with_schema_shown
from colony.testing import ScriptedModel
from tests.llm.llama.grammar.rig import admits

ASKED = [ChatMessage("user", "x")]
Short = Annotated[str, Field(max_length=4)]


class Colour(enum.Enum):
    RED = "red"
    ROSE = "rose"
    ODD = 'a"b\\c\né'


class Level(enum.IntEnum):
    LOW = 1
    HIGH = 10


class Cat(BaseModel, frozen=True):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=2)


class Dog(BaseModel):
    kind: Literal["dog"]
    colour: Colour | None = None


class Tree(BaseModel):
    child: "Tree | None"
    name: Short = ""


class Aliased(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    first_name: Short = Field(alias="firstName")
    born: date = Field(validation_alias="date of birth")


class Point(NamedTuple):
    x: int
    y: int = 0


class Row(TypedDict):
    id: uuid.UUID


@dataclass
class Span:
    start: time


def where(kind, **constraints):
    return Annotated[kind, Field(**constraints)]


FIELDS = {
    "int": int,
    "float": float,
    "bool": bool,
    "short str": where(str, min_length=2, max_length=5),
    "positive int": pydantic.PositiveInt,
    "64-bit int": where(int, ge=-(2**63), lt=2**64),
    "share": where(float, gt=0, lt=1),
    "small float": where(float, gt=0, le=0.5),
    "negative float": pydantic.NegativeFloat,
    "finite float": pydantic.FiniteFloat,
    "multiple of 7": where(int, multiple_of=7),
    "multiple of 0.05": where(float, multiple_of=0.05),
    "multiple of a day": where(int, multiple_of=86_400, gt=0),
    "multiple of 0.07": where(float, multiple_of=0.07, ge=-1, lt=1),
    "decimal": Decimal,
    "money": where(Decimal, max_digits=6, decimal_places=2, gt=0),
    "fraction": Fraction,
    "date": date,
    "date in February": where(date, gt=date(2023, 2, 26), lt=date(2023, 3, 2)),
    "past date": pydantic.PastDate,
    "future date": pydantic.FutureDate,
    "time": time,
    "datetime": datetime,
    "aware datetime": pydantic.AwareDatetime,
    "naive datetime": pydantic.NaiveDatetime,
    "past datetime": pydantic.PastDatetime,
    "duration": timedelta,
    "time zone": ZoneInfo,
    "UUID": uuid.UUID,
    "UUID4": pydantic.UUID4,
    "URL": pydantic.AnyUrl,
    "HTTP URL": pydantic.HttpUrl,
    "Postgres DSN": pydantic.PostgresDsn,
    "e-mail": pydantic.EmailStr,
    "named e-mail": pydantic.NameEmail,
    "IPv4": ipaddress.IPv4Address,
    "IPv6": ipaddress.IPv6Address,
    "any IP": pydantic.IPvAnyAddress,
    "IPv4 network": ipaddress.IPv4Network,
    "IPv6 network": ipaddress.IPv6Network,
    "IP interface": pydantic.IPvAnyInterface,
    "path": Path,
    "secret": where(pydantic.SecretStr, max_length=4),
    "bytes": where(bytes, max_length=4),
    "base64": pydantic.Base64Bytes,
    "pattern": where(str, pattern=r"^[A-Z]{2}-\d{3}$"),
    "pattern anywhere": where(str, pattern=r"a\d", max_length=4),
    "pattern that excludes": where(str, pattern=r"^\W\D[^\w]$"),
    "enum": Colour,
    "int enum": Level,
    "literal": Literal["a", 1, None, True],
    "optional": date | None,
    "union": int | Short | list[bool],
    "bounded union": where(int | float, gt=0),
    "tagged union": where(Cat | Dog, discriminator="kind"),
    "list": where(list[date], min_length=1, max_length=2),
    "tuple": tuple[bool, date],
    "named tuple": Point,
    "deque": deque[bool],
    "set": set[Colour],
    "set of all": where(set[Colour], min_length=3),
    "set of digits": where(frozenset[where(int, ge=-1, le=10)], min_length=10),
    "set of letters": where(set[where(str, pattern="^[ab]{1,2}$")], min_length=5, max_length=6),
    "set of models": where(set[Cat], min_length=2),
    "dict": where(dict[Short, bool], max_length=2),
    "dict by enum": where(dict[Colour, bool], min_length=3),
    "dict by int": where(dict[int, bool], min_length=1, max_length=2),
    "dict by date": where(dict[date, bool], min_length=1, max_length=2),
    "dict by pattern": dict[where(str, pattern="^[ab]$"), bool],
    "typed dict": Row,
    "dataclass": Span,
    "aliases": Aliased,
    "recursive model": Tree,
}


async def fill(path, schema, count=4):
    """Return the answers of random weights at a temperature that flattens them."""
    answers = []
    async with (
        open_model(ModelSpec(path, count, 4096, threads=1)) as model,
        anyio.create_task_group() as group,
    ):

        async def one(seed):
            how = {"max_tokens": 3500, "temperature": 20, "seed": seed, "show_schema": False}
            answers.append((await model.answer(ASKED, schema, **how)).value)

        for seed in range(count):
            group.start_soon(one, seed)
    return answers


@pytest.mark.parametrize("name", FIELDS)
async def test_random_weights_fill_an_ordinary_field(tiny, name):
    schema = create_model("Answer", value=FIELDS[name])
    assert [type(answer) for answer in await fill(tiny, schema)] == [schema] * 4


RAW = {
    "no type": {"enum": [1, "a", None, [1, {"b": 2}]]},
    "type list": {"type": ["integer", "null"], "minimum": 3, "exclusiveMaximum": 6},
    "tenths": {"type": "number", "multipleOf": 0.1, "minimum": 0, "maximum": 1},
    "unique": {"type": "array", "items": {"enum": [1, 2, 12]}, "uniqueItems": True, "minItems": 2},
    "formats": {"type": "array", "prefixItems": [{"type": "string", "format": x} for x in ("date", "ipv6")]},
    "inheritance": {
        "allOf": [
            {"$ref": "#/$defs/base"},
            {"properties": {"b": {"type": "boolean"}}, "required": ["b"]},
        ],
        "$defs": {"base": {"type": "object", "properties": {"a": {"type": "integer"}}, "required": ["a"]}},
    },
    "either field": {
        "type": "object",
        "properties": {"a": {"type": "boolean"}, "b": {"type": "boolean"}},
        "anyOf": [{"required": ["a"]}, {"required": ["b"]}],
    },
    "one of": {
        "oneOf": [{"$ref": "#/$defs/Cat"}, {"$ref": "#/$defs/Bird"}],
        "$defs": {
            "Cat": Cat.model_json_schema(),
            "Bird": {"type": "object", "properties": {"kind": {"const": "bird"}}, "required": ["kind"]},
        },
    },
    "itself": {"type": "object", "properties": {"next": {"$ref": "#"}}},
    "keywords as names": {
        "type": "object",
        "properties": {name: {"type": "boolean"} for name in ("$ref", "not", "properties", "enum")},
    },
    "draft 4": {
        "$schema": "http://json-schema.org/draft-04/schema#",
        "type": "array",
        "items": [{"$ref": "#/definitions/small"}],
        "definitions": {"small": {"type": "integer", "minimum": 0, "exclusiveMinimum": True, "maximum": 3}},
    },
}


@pytest.mark.parametrize("name", RAW)
async def test_random_weights_fill_a_raw_schema(tiny, name):
    assert len(set(map(repr, await fill(tiny, RAW[name])))) > 1


async def test_any_mapping_is_a_schema():
    schema = MappingProxyType({"type": "array", "items": MappingProxyType({"type": "integer"})})
    assert (await Model(ScriptedModel(["[1]"])).answer(ASKED, schema)).value == [1]


@pytest.mark.parametrize(
    ("schema", "answer", "cause"),
    [
        ({"properties": {"a": {"type": "integer"}}}, '{"a": "1"}', "at $.a, '1' is not of type"),
        ({"format": "date"}, '"2023-02-29"', "is not a 'date'"),
        ({"multipleOf": 0.1}, "0.35", "not a multiple"),
        ({}, "NaN", "no finite number"),
        ({}, "1e999", "no finite number"),
        ({}, "{", "Expecting"),
        ({}, "[" * 100_000, "nested too deeply"),
        ({"$ref": "#"}, "1", "without end"),
    ],
    ids=range(8),
)
async def test_an_answer_is_checked_against_a_raw_schema(schema, answer, cause):
    with pytest.raises(BadAnswer, match=re.escape(cause)):
        roomy = ScriptedModel([answer]).backend(ModelSpec("m", 1, 2**17))
        await Model(roomy).answer(ASKED, schema, max_tokens=100_000)


class Opaque(BaseModel, arbitrary_types_allowed=True):
    lock: anyio.Lock


def nested(depth):
    schema = {}
    for _ in range(depth):
        schema = {"items": schema}
    return schema


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        (int, "is not a schema"),
        ('{"type": "string"}', "is not a schema"),
        (Opaque, "Opaque has no JSON Schema"),
        ({"type": "text"}, "at $.type"),
        ({"properties": {"a": {"pattern": "("}}}, "at $.properties.a.pattern"),
        ({"const": {1}}, "is not JSON"),
        ({"maximum": float("nan")}, "not usable"),
        ({"items": {"$ref": "other.json"}}, "points outside the schema"),
        ({"$ref": "#/$defs/gone"}, "points to no schema"),
        ({"description": "x" * 2**20}, "the limit is 1,048,576"),
        ({"anyOf": [{}] * 5000}, "over 5000 parts"),
        (nested(2000), "nested too deeply"),
    ],
    ids=range(12),
)
async def test_a_bad_schema_is_refused_before_the_model_is_called(schema, cause):
    script = ScriptedModel([])
    with pytest.raises(InvalidValue, match=re.escape(cause)):
        await Model(script).answer(ASKED, schema)
    assert not script.requests


class Trip(BaseModel):
    """A journey."""

    title: datetime = Field(description="When it starts")
    pet: Cat | None = None


async def test_the_model_sees_descriptions_and_no_clutter():
    script = ScriptedModel(['{"title": "2026-01-01T10:00"}'])
    await Model(script).answer(ASKED, Trip)
    text = with_schema_shown(script.requests[0]).messages[-1].content
    assert "A journey." in text
    assert '"title": {"description": "When it starts", "format": "date-time", "type": "string"}' in text
    assert text.count('"title": "') == 1


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        (time, '"14:30"'),
        (datetime, '"2026-03-01T14:30:00"'),
        (datetime, '"2026-03-01T14:30:00.5+01:00"'),
        (timedelta, '"PT1H30M"'),
        (timedelta, '"P2DT0.5S"'),
        (Decimal, "19.99"),
        (pydantic.HttpUrl, '"https://en.wikipedia.org:8443/wiki/A_(b)?x=1&y=%20#top"'),
        (pydantic.HttpUrl, '"http://192.168.0.1"'),
        (pydantic.AnyUrl, '"file:///var/log/syslog"'),
        (pydantic.HttpUrl, '"http://my_long-service-name-in-a-container:8080"'),
        (pydantic.AnyUrl, '"s3://my-bucket/key"'),
        (pydantic.EmailStr, '"jo.o\'neil+news@mail.example.co.uk"'),
        (pydantic.EmailStr, '"a@b.technology"'),
        (ipaddress.IPv6Address, '"2001:db8::8a2e:370:7334"'),
        (ipaddress.IPv4Network, '"172.16.0.0/12"'),
        (ipaddress.IPv6Network, '"fe80::/10"'),
        (ipaddress.IPv6Network, '"2001:db8::/64"'),
        (ZoneInfo, '"Etc/GMT+1"'),
        (Path, '"/srv/my files/é.txt"'),
    ],
)
def test_a_field_takes_what_people_write(tiny, kind, text):
    schema = AnswerSchema(create_model("Answer", value=kind)).json_schema
    with open_vocabulary(tiny) as vocabulary:
        assert admits(vocabulary, schema, f'{{"value": {text}}}')


async def test_tools_may_be_a_union():
    script = ScriptedModel([{"name": "Dog", "arguments": {"kind": "dog"}}])
    assert (await Model(script).call_tool(ASKED, Cat | Dog)).value.tool == Dog(kind="dog")
    assert [tool.name for tool in script.requests[0].tools] == ["Cat", "Dog"]


@pytest.mark.parametrize("url", ["https://example.com", "https://example.c?a", "https://a.b/?a'bcde"])
def test_a_url_that_pydantic_would_lengthen_past_its_limit_is_not_written(tiny, url):
    link = create_model("Link", url=(pydantic.HttpUrl, Field(max_length=19)))
    with pytest.raises(ValueError, match="at most 19"):
        link(url=url)
    schema = AnswerSchema(link).json_schema
    with open_vocabulary(tiny) as vocabulary:
        assert not admits(vocabulary, schema, f'{{"url": "{url}"}}')
        assert admits(vocabulary, schema, '{"url": "https://example.co"}')


async def test_a_prompt_that_its_schema_makes_too_long_says_so(tiny):
    schema = {"type": "boolean", "description": "Whether it is so. " * 20}
    async with open_model(ModelSpec(tiny, tokens_per_lane=128)) as model:
        with pytest.raises(
            ValueError, match="the prompt with its schema, which show_schema=False leaves out"
        ):
            await model.answer(ASKED, schema, max_tokens=8)
        assert (await model.answer(ASKED, schema, max_tokens=8, show_schema=False)).value in (True, False)


@pytest.mark.parametrize("kind", [datetime, pydantic.AwareDatetime, pydantic.NaiveDatetime])
async def test_the_model_is_told_how_each_kind_of_datetime_is_written(kind):
    trip = create_model("Trip", starts=(kind | None, None))
    script = ScriptedModel(["{}", {"name": "Trip", "arguments": {}}])
    await Model(script).answer(ASKED, trip)
    await Model(script).call_tool(ASKED, [trip])
    answer, call = script.requests
    for text in with_schema_shown(answer).messages[-1].content, call.tools[0].description:
        assert text.count("YYYY-MM-DDThh:mm:ss") == 1
