import dataclasses
import typing
from datetime import UTC, datetime
from typing import Annotated, Any, ClassVar, Generic, Literal, NamedTuple, NotRequired, TypedDict, TypeVar

import anyio
import pytest
from msgspec import UNSET, Struct, UnsetType, defstruct
from pydantic import BaseModel, ConfigDict, Discriminator, Field, RootModel, SecretStr, Tag, create_model
from typing_extensions import TypeAliasType

from colony import Cell, Context, Message, MutationRejected, State, Table, handler
from colony.testing import Crash, run, simulate
from colony.values import codec_of, plain, unknown_fields
from tests.server.rig import served

T = TypeVar("T")
NOON = datetime(2026, 1, 1, 12, tzinfo=UTC)


class Approve(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    by: str


class Reject(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")
    by: str


class Veto(Reject):
    pass


class Cat(BaseModel):
    kind: Literal["cat"] = "cat"
    lives: int = 9


class Dog(BaseModel):
    kind: Literal["dog"] = "dog"
    since: datetime = NOON


class Names(RootModel[list[str]]):
    pass


class Counts(RootModel[dict[str, int]]):
    pass


class Renamed(BaseModel):
    out: int = Field(0, serialization_alias="Out")


class Login(BaseModel):
    token: SecretStr


class Wrapper(BaseModel):
    inner: Approve | Reject


Verdict = Approve | Reject
Pet = Annotated[Cat | Dog, Field(discriminator="kind")]
NO = Reject(by="ada")
YES = Approve(by="ada")


def kind_of(value):
    return value["kind"] if isinstance(value, dict) else value.kind


class Box(Struct, Generic[T]):
    content: T


class Chain(Struct):
    verdict: Verdict
    next: "Chain | None" = None


class Heir(Chain):
    n: int = 0


@dataclasses.dataclass
class Filed:
    verdict: Verdict


class Pair(NamedTuple):
    verdict: Verdict


class Entry(TypedDict):
    verdict: NotRequired[Verdict]


def holding(kind):
    return defstruct("Books", [("x", kind, None)], bases=(State,))


def stored(kind, value):
    return codec_of(cls := holding(kind)).encode(cls(value))


def read(kind, data):
    return codec_of(holding(kind)).decode(data).x


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        (Verdict, YES),
        (Verdict, NO),
        (Verdict | None, None),
        (Verdict | None, NO),
        (Verdict | UnsetType, NO),
        (Reject | Veto, Veto(by="ada")),
        (list[Verdict], [NO, YES]),
        (typing.List[typing.Optional[Verdict]], [NO, None]),  # noqa: UP006, UP045
        (list[Verdict] | int, [NO]),
        (tuple[int, Verdict], (1, NO)),
        (tuple[Verdict, ...], (NO, YES)),
        (frozenset[Verdict], frozenset({NO, YES})),
        (dict[str, list[Verdict]], {"a": [NO]}),
        (dict[Verdict, int], {NO: 1, YES: 2}),
        (TypeAliasType("Aliased", Verdict), NO),
        (Pet, Dog()),
        (Pet | None, Dog()),
        (list[Pet], [Dog(), Cat()]),
        (Pet | Verdict, NO),
        (Annotated[Annotated[Cat, Tag("cat")] | Annotated[Dog, Tag("dog")], Discriminator(kind_of)], Dog()),
        (Names | Counts, Names(["a"])),
        (Names | Counts, Counts({"a": 1})),
        (Cat | Renamed, Renamed(out=3)),
        (Verdict | str, "later"),
        (Reject | int | bool, True),
        (Box[Verdict], Box(NO)),
        (Chain, Chain(YES, Chain(NO))),
        (Heir, Heir(NO)),
        (Filed, Filed(NO)),
        (Pair, Pair(NO)),
        (Entry, {"verdict": NO}),
    ],
    ids=lambda value: None if isinstance(value, frozenset) else str(value).replace(__name__, "")[:40],
)
def test_a_member_comes_back_as_its_own_class(kind, value):
    back = read(kind, stored(kind, value))
    assert back == value and type(back) is type(value)


def test_an_unset_field_stays_unset():
    cls = defstruct("Books", [("x", Verdict | UnsetType, UNSET)])
    assert codec_of(cls).decode(codec_of(cls).store(cls())).x is UNSET


def test_members_of_one_name_are_told_apart():
    old, new = (create_model("Order", __module__=module, n=(int, 0)) for module in ("v1", "v2"))
    assert type(read(old | new, stored(old | new, new()))) is new


def test_a_class_keeps_the_annotations_that_its_author_wrote():
    codec_of(Filed)
    assert typing.get_type_hints(Filed) == {"verdict": Verdict}


def test_conditions_see_the_fields_and_only_without_a_discriminator_the_class():
    assert plain(stored(Verdict, NO)) == {"x": {"by": "ada", "$model": "Reject"}}
    assert plain(stored(Pet, Cat())) == {"x": {"kind": "cat", "lives": 9}}


@pytest.mark.parametrize(
    ("kind", "value", "cause"),
    [
        (
            list[Verdict],
            [NO, Veto(by="ada")],
            r"Books.x\[1\] cannot be stored: a Veto is none of Approve, Reject",
        ),
        (Verdict, {"by": "ada"}, "Books.x cannot be stored: a dict would be read back as a"),
        (Verdict, 3, "Books.x cannot be stored"),
        (Cat | Login, Login(token="hunter2"), "Books.x.token cannot be stored: it is a secret"),
        (Cat | Wrapper, Wrapper(inner=NO), "Books.x.inner cannot be stored: a Reject would be read back"),
        (Cat | list[int], [], r"Books cannot be stored: Cat \| list\[int\] is a union with a pydantic model"),
    ],
)
def test_what_would_not_come_back_is_refused_by_its_name(kind, value, cause):
    with pytest.raises((TypeError, ValueError), match=cause) as caught:
        stored(kind, value)
    assert "hunter2" not in str(caught.value)


class Due(BaseModel):
    at: datetime


class Vague(BaseModel):
    at: str


class Repeats(BaseModel):
    at: datetime
    every: int = 0


@pytest.mark.parametrize(
    ("value", "later"),
    [
        (YES, Approve | Reject),
        (NO, Cat | Reject | None),
        (Dog(), Pet),
        (Due(at=NOON), Due | Vague),
        (Due(at=NOON), Repeats | Due),
        (Repeats(at=NOON), Due | Repeats),
        (Vague(at="2026-01-01"), Due | Vague),
        (Renamed(out=3), Cat | Renamed),
        (Names(["a"]), Counts | Names),
    ],
)
def test_a_field_that_becomes_a_union_stays_readable(value, later):
    assert read(later, stored(type(value), value)) == value


def test_a_union_may_change_its_order_and_lose_members_that_are_not_stored():
    data = stored(Verdict, NO)
    assert read(Cat | Reject | Approve, data) == read(Reject, data) == NO
    assert read(Any, data)["by"] == "ada"


@pytest.mark.parametrize("later", [Approve, Approve | Cat])
def test_a_member_that_is_gone_is_never_read_as_another(later):
    with pytest.raises(ValueError, match=r"'Reject', which is none of Approve.*\$.x"):
        read(later, stored(Verdict, NO))


def test_a_renamed_member_reads_what_its_old_name_stored():
    class Decline(BaseModel):
        renamed_from: ClassVar = ("Reject",)
        by: str

    assert read(Approve | Decline, stored(Verdict, NO)) == Decline(by="ada")


def test_a_field_that_a_member_has_lost_is_kept():
    before, after = create_model("Note", a=(int, 0), b=(int, 0)), create_model("Note", a=(int, 0))
    keep = unknown_fields(holding(Cat | after), stored(Cat | before, before(a=1, b=2)))
    assert read(Cat | before, keep(stored(Cat | after, after(a=5)))) == before(a=5, b=2)
    assert unknown_fields(holding(Verdict), stored(Verdict, NO)) is None


class Decided(Message):
    verdict: Verdict
    pets: list[Pet] = []


class Show(Message):
    pass


class Row(Struct):
    id: int
    verdict: Verdict


class Minutes(State):
    last: Verdict | None = None
    pets: list[Pet] = []


ROWS = Table("rows", Row, key="id")
events = []


async def review(verdict: Verdict) -> Verdict:
    events.append("review")
    return verdict


class Clerk(Cell):
    @handler
    async def decided(self, decided: Decided, ctx: Context[Minutes]) -> None:
        ctx.state.last = await ctx.step("review", review, decided.verdict)
        if events == ["crash", "review"]:
            events.append("crashed")
            raise Crash
        ctx.state.pets = decided.pets
        ctx.table(ROWS).put(Row(1, decided.verdict))

    @handler
    async def show(self, _: Show, ctx: Context[Minutes]) -> list[Verdict | Cat | Dog]:
        return [ctx.state.last, (await ctx.table(ROWS).get(1)).verdict, *ctx.state.pets]


def test_mail_steps_state_rows_and_replies_keep_the_class_across_boots(tmp_path):
    events[:] = ["crash"]

    async def main():
        with pytest.raises(Crash):
            async with simulate(tmp_path / "c.db") as colony:
                clerk = await colony.spawn("/clerk", Clerk())
                await clerk.tell(Clerk.decided, Decided(NO, [Dog()]))
                await anyio.sleep(1)
        async with simulate(tmp_path / "c.db", cells=[Clerk]) as colony:
            await colony.wait_idle()
        async with simulate(tmp_path / "c.db", cells=[Clerk]) as colony:
            return await colony.ref("/clerk", Clerk).ask(Clerk.show, Show())

    assert run(main) == [NO, NO, Dog()]
    assert events == ["crash", "review", "crashed"]


async def test_json_over_http_picks_a_member_by_its_shape_or_its_name():
    events.clear()
    async with served() as (colony, client):
        clerk = await colony.spawn("/clerk", Clerk())

        async def post(verdict, pets=()):
            body = {"verdict": verdict, "pets": pets}
            return await client.post("/messages", json={"target": "/clerk", "type": "Decided", "body": body})

        assert (await post({"by": "ada", "$model": "Approve"}, [{"kind": "dog"}])).status_code == 202
        assert await clerk.ask(Clerk.show, Show()) == [YES, YES, Dog()]
        assert (await post({"by": "ada", "$model": "Reject"})).status_code == 202
        assert await clerk.ask(Clerk.show, Show()) == [NO, NO]
        for response, cause in [
            (await post({"by": "ada"}), "fits Approve and Reject alike"),
            (await post({}), "Approve.by: Field required; Reject.by: Field required"),
            (await post({"$model": "Maybe"}), "'Maybe', which is none of Approve, Reject"),
            (await post({"$model": []}), "none of Approve, Reject"),
            (
                await post({"by": "ada", "$model": "Reject"}, [{"kind": "eel"}]),
                "does not match any of the expected tags",
            ),
        ]:
            assert response.status_code == 422 and cause in response.json()["message"]


class Planner(Cell):
    plan: Repeats | Due | Approve | Reject

    @handler
    async def show(self, _: Show) -> str:
        return type(self.plan).__name__


def test_a_param_keeps_its_class_or_is_refused():
    async def main():
        async with simulate() as colony:
            for plan in Due(at=NOON), Repeats(at=NOON):
                planner = await colony.spawn("/planner", Planner(plan))
                assert await planner.ask(Planner.show, Show()) == type(plan).__name__
            with pytest.raises(MutationRejected, match="fits Approve and Reject alike"):
                await colony.spawn("/planner", Planner(NO))

    run(main)
