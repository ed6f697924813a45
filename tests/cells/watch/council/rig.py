"""A scripted language model and embedding model for the watch's council."""

import re
import zlib

import anyio

from cells.watch.council.labelled_examples import labelled_causes, labelled_lines
from colony.testing import ScriptedModel
from tests.cells.council.rig import seat_of
from tests.cells.watch.rig import flag, incidents, raise_flag, sent, watch

_EXAM = {x.evidence[0][:25].replace('"', '\\"'): x.answer for x in labelled_lines("exam")}
ONE_MODEL = {"model": "scripted", "embeddings": ""}


def embedded(text):
    """Texts are near if they share words."""
    vector = [0.0] * 96
    for word in re.findall(r"[a-z]+", text.lower()) or [""]:
        vector[zlib.crc32(word.encode()) % 96] += 1
    return vector


def _matter(request):
    return next(m.content for m in reversed(request.messages) if re.match(r'(About|\w+): "', m.content))


def model(leaning=1.0, *, skilled=True, cause=None, look=None, said=None, seconds=0.0):
    """If `skilled` it passes the exams. `leaning` is to trouble, or that by seat; `cause` is some words."""

    async def answer(request):
        if request.texts:
            return list(map(embedded, request.texts))
        matter, is_exam = _matter(request), seat_of(request) == "exam"
        await anyio.sleep(0 if is_exam else seconds)
        if request.options and is_exam:
            known = [y for x, y in _EXAM.items() if x in matter]
            known += [x.answer for x in labelled_causes() if x.subject[:40].replace('"', '\\"') in matter]
            return {x: -3.0 * (x not in known) * skilled for x in request.options}
        if "trouble" in request.options:
            lean = leaning[seat_of(request)] if isinstance(leaning, dict) else leaning
            return lean if isinstance(lean, Exception) else {"trouble": 3 * lean, "harmless": 0}
        if request.options:
            rows = "\n".join(x.content for x in request.messages).splitlines()
            chosen = next((x[0] for x in rows if re.match(r'[A-Z]: "', x) and cause and cause in x), "none")
            return {x: -5.0 * (x != chosen) for x in request.options}
        fields = request.json_schema["properties"]
        if "tool" in fields:
            return {"tool": look[0] if look else "nothing"}
        if "reason" not in fields:
            return look[1]
        words = {"lines": [1], "reason": "r" * 12, "next": "n" * 12} | (said or {})
        return {name: words[name] for name in fields}

    return ScriptedModel(answer)


def soft(name="web", severity="warning", **more):
    return flag(name, severity, "none", **more)


async def hear(model, *flags, **params):
    async with watch(model=model, council={**ONE_MODEL, **params}) as colony:
        for each in flags or [soft()]:
            await raise_flag(colony, each)
        await anyio.sleep(3000)
        return [x.finding for x in await incidents(colony) if not (x.finding and x.finding.own)], await sent(
            colony
        )


def asked(model):
    """The calls of the language model, exams apart."""
    return [x for x in model.requests if x.messages and seat_of(x) != "exam"]
