"""Reading documents and templates from disk: the shipped ones, and those that an operator names."""

from functools import cache
from pathlib import Path

from msgspec.structs import replace

from colony.door.error_codes import Code, refuse
from colony.door.limits import MAX_DOCUMENT_BYTES
from colony.door.templates import TEMPLATE_FILE_NAMES, NodeTemplate, looks_like_seed, read_template

_SEED_DEPTH = 8


def read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(MAX_DOCUMENT_BYTES + 1)
    except OSError as error:
        raise refuse(Code.TEMPLATE_MISSING, str(path), f"cannot read it: {error.strerror}") from None
    if len(data) > MAX_DOCUMENT_BYTES:
        raise refuse(
            Code.LIMIT_EXCEEDED, str(path), f"a document may take at most {MAX_DOCUMENT_BYTES:,} bytes"
        )
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise refuse(
            Code.SCHEMA, str(path), f"line {line} is not UTF-8 text; save the file as UTF-8"
        ) from None


def is_template(folder: Path) -> bool:
    return any((folder / name).is_file() for name in TEMPLATE_FILE_NAMES)


def load_template(folder: Path) -> NodeTemplate:
    near_seeds = (x for depth in range(_SEED_DEPTH) for x in sorted(folder.glob("*/" * depth + "seed*/*")))
    found = [
        *(x for name in TEMPLATE_FILE_NAMES for x in folder.glob(name)),
        *(x for x in near_seeds if looks_like_seed(x.name)),
    ]
    return read_template(
        {path.relative_to(folder).as_posix(): read_text(path) for path in found}, str(folder)
    )


@cache
def shipped() -> tuple[NodeTemplate, ...]:
    package = Path(__file__).parent.parent
    in_wheel = package / "shipped" / "templates"
    folders = sorted((in_wheel if in_wheel.is_dir() else package.parent / "templates").glob("*/"))
    # With an empty place, a template's faults are reported at the document that uses it.
    return tuple(replace(load_template(folder), place="") for folder in folders if is_template(folder))
