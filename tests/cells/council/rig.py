"""A cell that holds whatever sitting a test gives it."""

from cells.council import convene
from colony import Cell, Context, Message, handler
from colony.testing import ScriptedModel, simulate


class Go(Message):
    pass


class Note(Message):
    pass


class Host(Cell):
    emits = (Note,)

    @handler
    async def go(self, _: Go, ctx: Context[None]) -> None:
        RESULTS.append(await WORK[-1](ctx))


WORK, RESULTS = [], []


async def in_a_turn(work, model=None, spawn=()):
    WORK[:], RESULTS[:] = [work], []
    async with simulate(model=model) as colony:
        for path, cell in spawn:
            await colony.spawn(path, cell)
        await (await colony.spawn("/host", Host())).ask(Host.go, Go())
    return RESULTS[-1]


async def sit(model, seats, question, budget=None, spawn=()):
    return await in_a_turn(lambda ctx: convene(ctx, seats, question, budget), model, spawn)


def prompt_of(request):
    return "\n".join(message.content for message in request.messages)


def seat_of(request):
    return request.lane.rpartition("/")[2].rpartition(" ")[0]


def scripted(votes, looks=None, said=None, seconds=0.0):
    """`votes` and `looks` are by seat. A vote is an option, scores, an error, or a function of the prompt."""
    looks = {seat: list(calls) for seat, calls in (looks or {}).items()}

    def answer(request):
        seat = seat_of(request)
        if request.options:
            vote = votes[seat](prompt_of(request)) if callable(votes[seat]) else votes[seat]
            return {x: -4.0 * (x != vote) for x in request.options} if isinstance(vote, str) else vote
        fields = request.json_schema["properties"]
        if "tool" in fields:
            name, arguments = looks[seat][0] if looks.get(seat) else ("nothing", None)
            if arguments == {}:
                looks[seat].pop(0)
            return {"tool": name}
        if "Give its arguments" in request.messages[-1].content:
            return looks[seat].pop(0)[1]
        return (
            (said or {"lines": [1], "reason": f"{seat} notes a very wet roof"})
            if "reason" in fields
            else said
        )

    return ScriptedModel(answer, seconds=seconds)
