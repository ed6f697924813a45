import dataclasses
import enum
import ipaddress
import os
import re
import subprocess
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path
from types import BuiltinFunctionType
from typing import Annotated, Any, Generic, NamedTuple, TypedDict, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Struct, defstruct
from pydantic import AliasPath, AnyUrl, BaseModel, ConfigDict, Field, SecretStr, field_serializer

from colony import Message, State
from colony.codec import encode, to_plain
from colony.values import codec_of, displayable, fingerprint, plain, unknown_fields

T = TypeVar("T")
NAN = float("nan")
EAST = datetime(2026, 7, 1, 0, 30, tzinfo=timezone(timedelta(hours=2)))
BERLIN = EAST.replace(tzinfo=ZoneInfo("Europe/Berlin"))
NAIVE = EAST.replace(tzinfo=None)


class Animal(Struct, frozen=True):
    name: str


class Dog(Animal):
    tricks: int = 0


class Box(Struct, Generic[T]):
    content: T


class Link(Struct):
    next: "Link | None" = None


class Tree(Struct):
    branches: "dict[str, list[Tree] | None] | None" = None


class Grows(Struct):
    n: int

    def __post_init__(self):
        self.n += 1


class Colour(enum.StrEnum):
    RED = "red"


class Shape(enum.Enum):
    ROUND = 1


class Stamp(NamedTuple):
    at: datetime


class Entry(TypedDict):
    at: datetime


@dataclasses.dataclass
class Point:
    x: int
    at: datetime | None = dataclasses.field(default=None, compare=False)


@dataclasses.dataclass
class Point3(Point):
    z: int = 0


class User(BaseModel):
    name: str = ""
    hidden: int = Field(0, exclude=True)
    extra: Any = None
    _private: int = 0


class Admin(User):
    level: int = 0


class Aliased(BaseModel):
    out: int = Field(0, serialization_alias="Out")
    both: int = Field(0, alias="Both")
    deep: int = Field(0, validation_alias=AliasPath("a", 0))
    url: AnyUrl | None = None
    shape: Shape = Shape.ROUND


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)
    at: datetime
    pair: tuple[int, bytes]
    by_port: dict[int, float] = {}


class Login(BaseModel):
    token: SecretStr


class Rounded(BaseModel):
    price: float

    @field_serializer("price")
    def _round(self, price):
        return round(price)


def having(value, **attributes):
    for name, each in attributes.items():
        setattr(value, name, each)
    return value


def holding(kind, base=State):
    return defstruct("Books", [("x", kind, None)], bases=(base,))


def read_back(kind, value, base=State):
    codec = codec_of(cls := holding(kind, base))
    return codec.decode(codec.store(cls(value))).x


def cycle():
    items = []
    items.append(items)
    return items


def chain(depth, wrap):
    value = None
    for _ in range(depth):
        value = wrap(value)
    return value


UNTYPED = [
    *(date(2026, 7, 1), EAST, NAIVE, EAST.astimezone(UTC), EAST.timetz(), timedelta(3), UUID(int=1)),
    *(Decimal("1.10"), Path("/a"), {1}, frozenset({(1, 2)}), (1, [2, (3,)]), bytearray(b"a"), NAN),
    *(Counter("aab"), OrderedDict(b=1, a=2), defaultdict(list, a=[1]), deque([1], 5)),
    {1: 1, "1": 2, None: 3, (1, 2): 4, date(2026, 7, 1): 5, frozenset({1}): 6},
]


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        *((Any, each) for each in UNTYPED),
        (dict, {date(2026, 7, 1): 5}),
        (list, [(1, "a")]),
        (object, (1,)),
        (datetime, EAST),
        (time, EAST.timetz()),
        (dict[datetime, set[datetime]], {EAST: {EAST}}),
        (tuple[int, datetime] | datetime | None, (1, EAST)),
        (Box[datetime], Box(EAST)),
        (Stamp, Stamp(EAST)),
        (Entry, {"at": EAST}),
        (Point, Point(1, EAST)),
        (dict[Animal, float], {Animal("rex"): NAN}),
        (dict[float, set[float]], {NAN: {NAN}}),
        (Decimal, Decimal("NaN")),
        (Link, chain(195, Link)),
        (Aliased, Aliased(out=1, Both=2, a=[3], url="https://example.org/a")),
        (list[User], [User(extra={1: (date(2026, 7, 1),)})]),
    ],
    ids=lambda each: f"{each!r:.40}",
)
def test_a_stored_value_is_read_back_as_it_was(kind, value):
    before = repr(value)
    assert repr(read_back(kind, value)) == before == repr(value)


def test_a_strict_model_is_read_back():
    value = Strict(at=EAST, pair=(1, b"\xff"), by_port={80: 1.5})
    back = read_back(Strict, value)
    assert (back, back.at.utcoffset()) == (value, EAST.utcoffset())


@pytest.mark.parametrize("at", [datetime.now().astimezone(), EAST.astimezone(ZoneInfo("UTC"))], ids="ab")
def test_local_time_and_utc_keep_their_offsets(at):
    assert read_back(datetime, at).isoformat() == at.isoformat()


@pytest.mark.parametrize(
    ("kind", "value", "path", "reason"),
    [
        (Login, Login(token="hunter2"), ".token", "secret"),
        (Any, {"a": SecretStr("hunter2")}, "['a']", "secret"),
        (str, SecretStr("hunter2"), "", "secret"),
        (Strict, having(Strict(at=EAST, pair=(1, b"")), at="hunter2"), "", "Strict.at"),
        (User, User(hidden=1), ".hidden", "excluded"),
        (User, having(User(), _private=1), "._private", "private"),
        (User, Admin(), "", "Admin would be read back as a User"),
        (User, User(extra=Animal("rex")), "['extra']", "Animal"),
        (Rounded, Rounded(price=1.5), ".price", "serializer"),
        (list[Animal], [Animal("tom"), Dog("rex")], "[1]", "Dog would be read back as a Animal"),
        (set[Animal], {Dog("rex")}, "[0]", "Dog"),
        (Point, Point3(1), "", "Point3"),
        (Point, having(Point(1), note="a"), ".note", "missing"),
        (Entry, {"at": EAST, "more": 1}, "['more']", "missing"),
        (list[datetime], [EAST, BERLIN], "[1]", "Europe/Berlin"),
        (time, BERLIN.timetz(), "", "Europe/Berlin"),
        (Any, {BERLIN}, "[0]", "Europe/Berlin"),
        (Strict, Strict(at=BERLIN, pair=(1, b"")), "['at']", "Europe/Berlin"),
        (dict, {"a": [Animal("rex")]}, "['a'][0]", "no type is declared"),
        (list, [Shape.ROUND], "[0]", "no type is declared"),
        (Any, Colour.RED, "", "no type is declared"),
        (Any, defaultdict(lambda: 1), "", "read back as a dict"),
        (list[int], [1, 1 << 64], "[1]", "64 bits"),
        (Any, {"a": (1 << 64,)}, "['a'][0]", "64 bits"),
        (dict[str, str], {"a": "\ud800"}, "['a']", "UTF-8"),
        (list[int], [1, "2"], "[1]", "Expected `int`"),
        (str, date(2026, 7, 1), "", "date would be read back as a str"),
        (float, (1 << 60) + 1, "", "int would be read back as a float"),
        (Annotated[int, msgspec.Meta(ge=0)], -1, "", ">= 0"),
        (Grows, Grows(1), ".n", "__post_init__"),
        (list[int], cycle(), "[0]", "contains itself"),
        (Any, cycle(), "[0][0]", "contains itself"),
        (Any, chain(300, lambda x: [x]), "[0][0]", "200 deep"),
        (Tree, chain(90, lambda x: Tree({"a": x and [x]})), ".branches", "200 deep"),
        (Link, chain(300, Link), ".next.next", "200 deep"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_value_that_would_change_is_refused_by_its_fields_name(kind, value, path, reason):
    cls = holding(kind)
    with pytest.raises((TypeError, ValueError), match=f"^{re.escape('Books.x' + path)}.*{reason}") as caught:
        codec_of(cls).store(cls(value))
    assert "hunter2" not in str(caught.value)


@pytest.mark.parametrize("method", ["store", "store_sorted"])
def test_a_subclass_of_the_type_itself_is_refused(method):
    with pytest.raises(TypeError, match=r"^Animal cannot be stored: a Dog"):
        getattr(codec_of(Animal), method)(Dog("rex"))


@pytest.mark.parametrize(
    ("kind", "value", "back"),
    [
        (float, 1, 1.0),
        (list[Animal], (Animal("rex"),), [Animal("rex")]),
        (tuple[int, ...], [1], (1,)),
        (frozenset[int], {1}, frozenset({1})),
        (str, Colour.RED, "red"),
        (Colour, "red", Colour.RED),
        (Path, "/a", Path("/a")),
        (dict[str, int], Counter("a"), {"a": 1}),
    ],
)
def test_a_value_may_take_its_declared_type(kind, value, back):
    assert repr(read_back(kind, value)) == repr(back)


def test_a_message_may_flatten_an_untyped_tuple_or_str_enum():
    assert repr(read_back(Any, {"a": (1, Colour.RED), (1, 2): 3}, Message)) == "{'a': [1, 'red'], (1, 2): 3}"


@pytest.mark.parametrize(
    "kind",
    [Callable[[], int], SecretStr, Counter[str], User | list[int], "Unknown", holding(complex)],
    ids=str,
)
def test_a_type_that_can_never_be_stored_is_refused(kind):
    with pytest.raises(TypeError, match="cannot be stored"):
        codec_of(kind)


@pytest.mark.parametrize("kind", [Any, None, int | None, complex | None])
def test_any_annotation_has_a_codec(kind):
    assert codec_of(kind).decode(codec_of(kind).store(None)) is None


def test_a_plain_type_is_encoded_with_no_python_frame():
    assert isinstance(codec_of(holding(dict[str, list[int | None]], Message)).encode, BuiltinFunctionType)
    for kind in Any, Animal, datetime, User:
        assert codec_of(holding(kind)).encode is not encode


def test_a_decoded_value_shares_nothing():
    value = {"a": [1]}
    read_back(Any, value)["a"].append(2)
    assert value == {"a": [1]}


def test_a_rows_bytes_are_msgspecs_own_in_order():
    row = holding(tuple[dict[str, Any], set[str], datetime, User, Path, Point], Struct)
    value = row(({"b": [1], "a": Colour.RED}, set("qwerty"), EAST.astimezone(UTC), User(), Path(), Point(1)))
    expected = msgspec.msgpack.encode(value, enc_hook=to_plain, order="deterministic")
    assert codec_of(row).store_sorted(value) == expected


def test_sorted_bytes_do_not_depend_on_the_order_of_insertion():
    store = codec_of(Any).store_sorted
    assert store([{"a": (1,), "b": {8, 0}}, {EAST: 1, NAIVE: 2}]) == store(
        [{"b": {0, 8}, "a": (1,)}, {NAIVE: 2, EAST: 1}]
    )


@pytest.mark.parametrize("value", [EAST, Aliased(out=1, Both=2), User(hidden=1), Login(token="a")], ids=repr)
def test_bytes_written_without_checks_still_decode(value):
    assert isinstance(codec_of(type(value)).decode(encode(value)), type(value))


@pytest.mark.parametrize("content", [["os.system", "a"], ["tuple", 1], ["date"], 1, ["bytearray", 1 << 40]])
def test_a_malformed_tag_is_an_ordinary_decoding_error(content):
    data = encode(msgspec.msgpack.Ext(67, encode(content)))
    with pytest.raises(msgspec.DecodeError):
        codec_of(Any).decode(data)
    msgspec.json.encode(displayable(data))


_leaves = st.one_of(
    *(st.none(), st.booleans(), st.integers(-(1 << 63), 1 << 63), st.floats(allow_nan=False), st.binary()),
    *(st.text("aé\0"), st.dates(), st.uuids(), st.decimals(allow_nan=False), st.timedeltas(timedelta(0))),
)
_keys = _leaves | st.tuples(_leaves, _leaves) | st.frozensets(_leaves, max_size=2)
_values = st.recursive(
    _keys, lambda x: st.lists(x) | st.tuples(x, x) | st.dictionaries(_keys, x), max_leaves=8
)


@given(_values)
@settings(derandomize=True, database=None, deadline=None, max_examples=150)
def test_untyped_data_round_trips_and_can_be_shown(value):
    data = codec_of(Any).store(value)
    back = codec_of(Any).decode(data)
    assert (back, fingerprint(back)) == (value, fingerprint(value))
    assert unknown_fields(Any, data) is None
    assert "cannot be shown" not in msgspec.json.encode(displayable(data)).decode()


def test_plain_data_has_no_tags_and_takes_any_key():
    assert plain(codec_of(Any).store({"a": (date(2026, 7, 1), {1})})) == {"a": ["2026-07-01", [1]]}
    data = encode({"hits": {Animal("rex"): 1, (1, (2,)): 2, 1: 3, "1": 4, None: 5}})
    assert encode(plain(data)) == data
    assert displayable(data) == {"hits": {'{"name":"rex"}': 1, "[1,[2]]": 2, "1 ": 3, "1": 4, "null": 5}}


@pytest.mark.parametrize("data", [b"", b"\xc1", b"\x91" * 5000 + b"\x01", b"\x91" * 500 + b"\x01"], ids=len)
def test_any_bytes_can_be_displayed(data):
    msgspec.json.encode(displayable(data))


class Item(Struct, frozen=True):
    name: str
    id: int | None = None


class NewItem(Item):
    note: str = ""


class Pair(Struct, array_like=True):
    name: str


class NewPair(Pair):
    note: str = ""


class Cat(Struct, tag=True):
    name: str = ""


class Cow(Struct, tag=True):
    name: str = ""


def after_rollback(kind, stored, change):
    """Return what version 2 finds, once version 1 has changed what version 2 stored."""
    cls = holding(kind)
    data = encode({"x": stored, "added": 7})
    state = codec_of(cls).decode(data)
    state.x = change(state.x)
    merged = unknown_fields(cls, data)(codec_of(cls).store(state))
    assert codec_of(cls).decode(merged) == state
    assert plain(merged)["added"] == 7
    return plain(merged)["x"]


@pytest.mark.parametrize(
    ("kind", "value", "known"),
    [
        (Animal, Animal("tom"), {"name": "tom"}),
        (Point, Point(2), {"x": 2}),
        (User, User(name="tom"), {"name": "tom"}),
        (Entry, {"at": NAIVE}, {"at": NAIVE.isoformat()}),
    ],
)
def test_unknown_nested_fields_survive_a_change(kind, value, known):
    stored = {"name": "rex", "x": 1, "at": EAST, "note": "kept"}
    found = after_rollback(dict[int, kind], {1: stored, 2: stored}, lambda _: {3: value, 1: value})
    assert found[1].items() >= (known | {"note": "kept"}).items()
    assert "note" not in found[3]
    assert 2 not in found


@pytest.mark.parametrize(
    ("change", "notes"),
    [
        (lambda x: [*x, Item("twin")], ["A", "B", "C", "D", None]),
        (lambda x: [Item("new"), x[1], x[0]], [None, "B", "A"]),
        (lambda x: [Item("other"), *x[1:]], [None, "B", "C", "D"]),
        (lambda x: [Item("renamed", 2)], ["B"]),
        (lambda x: x[3:], [None]),
    ],
)
def test_an_unknown_field_follows_its_own_element_or_none(change, notes):
    stored = [
        NewItem("a", None, "A"),
        NewItem("b", 2, "B"),
        NewItem("twin", None, "C"),
        NewItem("twin", None, "D"),
    ]
    assert [each.get("note") for each in after_rollback(list[Item], stored, change)] == notes


def test_unknown_fields_are_kept_in_keys_sets_and_arrays():
    found = after_rollback(dict[Item, int], {NewItem("a", 1, "A"): 1}, lambda _: {Item("a", 1): 2})
    assert [(key["note"], n) for key, n in found.items()] == [("A", 2)]
    found = after_rollback(set[Item], [NewItem(x, None, x) for x in "abcd"], lambda x: x - {Item("a")})
    assert sorted(x["name"] + x["note"] for x in found) == ["bb", "cc", "dd"]
    assert after_rollback(Pair, NewPair("a", "A"), lambda _: Pair("b")) == ["b", "A"]


def test_unknown_fields_do_not_pass_to_another_member_of_a_union():
    stored = {"type": "Cat", "lives": 9}
    assert after_rollback(Cat | Cow, stored, lambda _: Cat("tom"))["lives"] == 9
    assert "lives" not in after_rollback(Cat | Cow, stored, lambda _: Cow())


def test_a_class_that_knows_every_field_has_none_to_keep():
    cls = holding(tuple[dict[Animal, datetime], Aliased, Cat | Cow, Any])
    value = cls(({Animal("rex"): EAST}, Aliased(out=1), Cat(), {(1,): {2}}))
    assert unknown_fields(cls, codec_of(cls).store(value)) is None
    assert unknown_fields(cls, encode(value)) is None
    assert unknown_fields(cls, encode({})) is None


def test_different_values_have_different_fingerprints():
    values = [
        *UNTYPED,
        *(
            None,
            True,
            1,
            -1,
            1.5,
            1 << 80,
            "1",
            b"1",
            "\ud800",
            [1],
            (1,),
            ["a", "b"],
            ["ab"],
            [[], []],
            [[[]]],
        ),
        *(BERLIN, Shape.ROUND, SecretStr("a"), SecretStr("b"), Login(token="a"), Login(token="b"), Dog),
        *(Animal("a"), Item("a"), {"name": "a"}, Dog("a", 1), Point(1), User(hidden=1), User(), range(3)),
        *(
            ipaddress.ip_address("192.0.2.1"),
            ipaddress.ip_address("192.0.2.2"),
            AnyUrl("https://example.org"),
        ),
    ]
    assert len(set(map(fingerprint, values))) == len(values)


def test_equal_values_have_one_fingerprint_in_every_process():
    value = "[{*'qwerty'}, dict.fromkeys({*'qwerty'}, 1.0)]"
    program = f"from colony.values import fingerprint; print(fingerprint({value}).hex())"
    for seed in "12":
        printed = subprocess.check_output(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": seed}
        )
        assert printed.decode().strip() == fingerprint([set("ytrewq"), dict.fromkeys("ytrewq", 1)]).hex()


def test_a_struct_that_gains_a_field_with_a_default_keeps_its_fingerprint():
    newer = defstruct("Animal", [("name", str), ("legs", int, 4), ("toys", list, [])])
    assert fingerprint(newer("rex")) == fingerprint(Animal("rex")) != fingerprint(newer("rex", 3))


@pytest.mark.parametrize(
    ("value", "name"),
    [(object(), "object"), ([cycle], "function"), (Box([].append), "method"), (cycle(), "list")],
)
def test_an_object_that_is_not_a_plain_value_has_no_fingerprint(value, name):
    with pytest.raises(TypeError, match=name):
        fingerprint(value)
