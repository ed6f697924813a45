"""Small cells that many tests share."""

import json

import anyio

from colony import Cell, Context, Message, State, handler


class Note(Message):
    text: str = ""


class Add(Message):
    amount: int = 1


class Read(Message):
    pass


class Total(State):
    value: int = 0


class Counter(Cell):
    @handler
    async def add(self, add: Add, ctx: Context[Total]) -> int:
        ctx.state.value += add.amount
        return ctx.state.value


class Heard(State):
    notes: list[tuple[str, str | None, dict, dict]] = []


class Sink(Cell):
    @handler
    async def note(self, note: Note, ctx: Context[Heard]) -> None:
        ctx.state.notes.append((note.text, ctx.sender, dict(ctx.envelope.hop), dict(ctx.envelope.context)))

    @handler
    async def read(self, _: Read, ctx: Context[Heard]) -> Heard:
        return ctx.state


class Echo(Cell):
    """Emits each Note after a delay, with its tag on the end."""

    tag: str = ""
    delay: float = 0.0

    emits = (Note,)

    @handler
    async def note(self, note: Note, ctx: Context[None]) -> None:
        if self.delay:
            await anyio.sleep(self.delay)
        ctx.emit(Note(note.text + self.tag))


CELLS = Counter, Sink, Echo


async def heard(colony, path="/sink"):
    await colony.wait_idle()
    return (await colony.ref(path, Sink).ask(Sink.read, Read())).notes


async def texts(colony, path="/sink"):
    return [note[0] for note in await heard(colony, path)]


async def dead(colony):
    await colony.wait_idle()
    await colony.flush()
    return [letter.code for letter in await colony.ledger.dead_letters()]


def edges(*pairs):
    return [{"from": source, "to": target} for source, target in pairs]


def add(name, template, **params):
    return {"name": name, "template": template, "override_params": params}


def template(name, **node):
    return {"name": name, "files": {"template.json": json.dumps({"name": name, "version": "1.0.0", **node})}}
