"""Placeholders for users' text, so that a chat template never sees it.

A template is a program that reads messages. It may switch thinking on at `/think`, cut a message at
`</think>`, or join two halves of a control token by deleting what is between them. So it is given a
placeholder for each text, and the text goes in afterwards. All that the template wrote is then markup,
all the rest is text, and a placeholder that is missing is a message that was dropped.

Templates also trim and escape text, and that must keep working. So the whitespace around a text stays outside
its placeholder, and the placeholder holds one sample of each character in the text that could be escaped. The
escaping that the template applied to the samples is then applied to the whole text.
"""

import re

# Printable and without case, so that `repr`, `tojson` and `upper` leave them alone.
_OPEN, _NEXT, _CLOSE = "\u2e24", "\u2e3d", "\u2e25"
PLACEHOLDER = re.compile(f"{_OPEN}([0-9]+)((?:{_NEXT}[^{_NEXT}{_CLOSE}]*)*){_CLOSE}")

_ESCAPABLE = frozenset("\"'\\<>&" + "".join(map(chr, range(32))))
_SURROGATE = re.compile("[\ud800-\udfff]")


class Placeholders:
    def __init__(self) -> None:
        self._texts: list[tuple[str, list[str]]] = []
        self._shared: dict[str, str] = {}

    def hide(self, text: str) -> str:
        """Return a new placeholder for `text`. Blank text needs none."""
        if not (core := text.strip()):
            return text
        sample = sorted(_ESCAPABLE.intersection(core))
        # The padding keeps the order of a template that sorts names.
        placeholder = _NEXT.join([f"{_OPEN}{len(self._texts):06}", *sample]) + _CLOSE
        self._texts.append((core, sample))
        return text[: len(text) - len(text.lstrip())] + placeholder + text[len(text.rstrip()) :]

    def hide_name(self, name: str) -> str:
        """Like `hide`, but equal names get equal placeholders, so that a template can compare them."""
        if name not in self._shared:
            self._shared[name] = self.hide(name)
        return self._shared[name]

    def reveal(self, placeholder: re.Match[str]) -> str:
        text, sample = self._texts[int(placeholder[1])]
        written = placeholder[2].split(_NEXT)[1:]
        escapes = {ord(old): new for old, new in zip(sample, written, strict=False) if old != new}
        return encodable(text.translate(escapes) if escapes else text)


def numbers(text: str) -> list[int]:
    """Return the numbers of the placeholders in `text`, in order."""
    return [int(number) for number, _ in PLACEHOLDER.findall(text)]


def encodable(text: str) -> str:
    """Replace lone surrogates, which UTF-8 cannot hold."""
    return text if text.isascii() else _SURROGATE.sub("\ufffd", text)
