"""The schema of templates and node documents, and reading a template from its files."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath
from typing import Any

from msgspec import Struct

from colony.diff import AddEdge, Strict
from colony.door.error_codes import Code, DoorRefusal, at, fault, refuse
from colony.door.parsing import parse
from colony.door.validation import conform
from colony.receipts import Fault

TEMPLATE_FILE_NAMES = "template.json", "template.toml"
_NAME = re.compile(r"[a-z][a-z0-9-]{1,63}")
_VERSION = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9}){0,2})(-[0-9A-Za-z.-]{1,32})?")
_SEED = re.compile(r"(?:(.+)/)?seed/([^/]+)\.jsonl")
_HIVE_KEYS = "cells", "edges", "ports", "accepts", "emits", "required_drains"


class Requires(Strict, frozen=True):
    ctx: list[str] = []
    env: list[str] = []


class NodeDoc(Strict, frozen=True):
    """A cell if it has a `type`, a reference if it has a `template`, and otherwise a hive."""

    type: str | None = None
    template: str | None = None
    params: dict[str, Any] = {}
    cells: dict[str, NodeDoc] = {}
    edges: list[AddEdge] = []
    ports: list[str] | None = None
    accepts: list[str] = []
    emits: list[str] = []
    required_drains: list[str] = []
    requires: Requires = Requires()
    description: str = ""


class TemplateDocument(NodeDoc, frozen=True):
    """The node at the top of a file."""

    name: str | None = None
    version: str | None = None


class Seed(Struct, frozen=True):
    cell: str
    """Relative to the template."""
    table: str
    rows: list[tuple[str, Any]]
    """Each with its place."""


class NodeTemplate(Struct, frozen=True, eq=False):
    name: str
    version: str
    node: NodeDoc
    place: str
    """The prefix of each place inside its document."""
    files: Mapping[str, str] = {}
    seeds: tuple[Seed, ...] = ()

    def __str__(self) -> str:
        return f"{self.name}@{self.version}" if self.version else self.name

    @property
    def rank(self) -> tuple[tuple[int, ...], bool, str]:
        """Sorts versions, with a pre-release before its release."""
        numbers, _, suffix = self.version.partition("-")
        return tuple(map(int, numbers.split("."))), not suffix, suffix


def read_document(data: object, place: str) -> TemplateDocument:
    document = conform(data, TemplateDocument, place)
    if found := list(_mixed_kinds(document, place)):
        raise DoorRefusal(*found)
    return document


def _mixed_kinds(node: NodeDoc, place: str) -> Iterator[Fault]:
    if node.type is not None and node.template is not None:
        yield fault(Code.SCHEMA, place, "a node has a type or a template, not both")
    elif node.type is not None or node.template is not None:
        for key in _HIVE_KEYS:
            if getattr(node, key) != getattr(NodeDoc(), key):
                yield fault(
                    Code.SCHEMA, at(place, key), f"only a hive has {key}, and a hive has no type or template"
                )
    elif node.params:
        yield fault(
            Code.SCHEMA, at(place, "params"), "a hive has no params; is its type or template missing?"
        )
    for name, inner in node.cells.items():
        yield from _mixed_kinds(inner, at(at(place, "cells"), name))


def read_template(files: Mapping[str, str], place: str, name: str | None = None) -> NodeTemplate:
    """Read a template from its files, or raise `DoorRefusal`. A fault is placed at `place` plus its file."""
    if name is not None:
        _check_name(name, place)
    for path in files:
        parts = PurePosixPath(path).parts
        if not parts or parts[0].startswith("/") or ".." in parts or re.search(r"[\\\x00]|^[A-Za-z]:", path):
            raise refuse(Code.INVALID_TEMPLATE_NAME, place, f"the file {path!r} lies outside its template")
    present = [each for each in TEMPLATE_FILE_NAMES if each in files]
    if len(present) != 1:
        raise refuse(Code.SCHEMA, place, f"a template has exactly one of {' and '.join(TEMPLATE_FILE_NAMES)}")
    inside = f"{place}/{present[0]}:"
    document = read_document(parse(files[present[0]], inside, toml=present[0].endswith(".toml")), inside)
    if document.name is None or document.version is None or not _VERSION.fullmatch(document.version):
        raise refuse(Code.SCHEMA, inside, 'a template has a name, and a version such as "1.0.0"')
    _check_name(document.name, at(inside, "name"))
    if name not in (None, document.name):
        raise refuse(Code.SCHEMA, at(inside, "name"), f"the template {name!r} calls itself {document.name!r}")
    return NodeTemplate(
        document.name, document.version, document, inside, dict(files), read_seeds(files, place)
    )


def _check_name(name: str, place: str) -> None:
    if not _NAME.fullmatch(name):
        why = f"{name!r} is not a valid template name: 2 to 64 of a-z, 0-9 and -, starting with a letter"
        raise refuse(Code.INVALID_TEMPLATE_NAME, place, why)


def looks_like_seed(name: str) -> bool:
    """Whether a file seems to be meant as a seed, even if it is misnamed."""
    return not name.startswith(".") and bool(re.search(r"(?i)\.(jsonl?|ndjson|csv)(\.txt)?$", name))


def read_seeds(files: Mapping[str, str], place: str) -> tuple[Seed, ...]:
    seeds = []
    for path, text in files.items():
        if found := _SEED.fullmatch(PurePosixPath(path).as_posix()):
            lines = (
                (f"{place}/{path}:{number}", line)
                for number, line in enumerate(re.split("\r\n?|\n", text), 1)
            )
            rows = [(where, parse(line, where)) for where, line in lines if line.strip("\ufeff \t")]
            seeds.append(Seed(found[1] or ".", found[2], rows))
        elif path not in TEMPLATE_FILE_NAMES and looks_like_seed(PurePosixPath(path).name):
            why = "nothing would read this file; a seed is <cell>/seed/<table>.jsonl"
            raise refuse(Code.SCHEMA, f"{place}/{path}", why)
    return tuple(seeds)
