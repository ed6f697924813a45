"""Select the GGUF files of a repository that a model's name refers to.

Beside a model's quantizations a repository may hold other GGUF files: a vision projector, draft models for
speculative decoding, an importance matrix, adapters. These are chosen only by exact file name.
"""

import re
from collections.abc import Iterable, Sequence

from colony.llm.errors import ModelError

_DEFAULT_QUANTS = ("Q4_K_M", "Q8_0", "MXFP4", "Q4_0")
_PART = re.compile(r"-\d{5}-of-(\d{5})(?=\.gguf$)")
_QUANTIZED = re.compile(r"(?<![a-z])([it]?q\d|[a-z]{2}fp4)")
_NEVER_A_MODEL = re.compile(r"mmproj|(?<![a-z])(projector|eagle-?3|dflash|dspark|draft(er)?|vocab)(?![a-z])")
# A full model can also have these in its name: if it has an MTP head, or was made with an imatrix or LoRA.
_MAYBE_A_MODEL = re.compile(r"(?<![a-z])(mtp|imatrix|lora)(?![a-z])")


def choose_gguf(files: Sequence[str], selector: str) -> list[str]:
    """Return the parts of the one model that `selector` names, or nothing if there is no GGUF to choose."""
    parts: dict[str, list[str]] = {}
    for file in sorted(files):
        if file.endswith(".gguf"):
            parts.setdefault(_PART.sub("", file), []).append(file)
    named = _PART.sub("", selector)
    if (chosen := named if named in parts else _choose(_models(parts), selector)) is None:
        return []
    found = parts[chosen]
    if chosen in found:
        return [chosen]
    if (split := _PART.search(found[0])) and len(found) != int(split[1]):
        raise ModelError(f"it has {len(found)} of the {int(split[1])} parts of {chosen}")
    return found


def _models(files: Iterable[str]) -> list[str]:
    # `m-MTP-Q8_0.gguf` is a draft head beside `m-Q4_K_M.gguf`, and a model beside `m-MTP-Q4_K_M.gguf`.
    marks = {file: len(_MAYBE_A_MODEL.findall(file.lower())) for file in files if not _is_extra(file.lower())}
    fewest = min(marks.values(), default=0)
    return [file for file, count in marks.items() if count == fewest]


def _is_extra(file: str) -> bool:
    *folders, name = file.split("/")
    return bool(
        _NEVER_A_MODEL.search(file)
        or _MAYBE_A_MODEL.match(name)
        or "mtp" in folders
        or ("imatrix" in name and not _QUANTIZED.search(name))
    )


def _choose(models: list[str], selector: str) -> str | None:
    if not selector and len(models) <= 1:
        return next(iter(models), None)
    if not models:
        raise ModelError(f"it has no GGUF model to match {selector!r}; leave the colon and the rest out")
    for quant in (selector,) if selector else _DEFAULT_QUANTS:
        # At the end of the name, or else anywhere in the path.
        for after in r"\.gguf$", r"(_MOE)?[-./]":
            pattern = re.compile(rf"(^|[-._/]){re.escape(quant)}{after}", re.IGNORECASE)
            hits = [model for model in models if pattern.search(model)]
            # Unsloth's UD-Q4_K_M is another quantization than Q4_K_M.
            hits = [hit for hit in hits if "UD-" not in hit] or hits
            if len(hits) == 1:
                return hits[0]
    raise ModelError(f"name one of its files after a colon: {', '.join(models)}")
