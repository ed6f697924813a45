"""Match one reply against a grammar, with llguidance's matcher and the extra rules of `PartialJson`."""

import json
import re
from typing import Self

import numpy as np
from llguidance import LLMatcher, LLParserLimits

from colony.llm.errors import BadAnswer
from colony.llm.llama.grammar.compiling import EMBEDDED, cause_of, json_rule, unsupported_schema_error
from colony.llm.llama.grammar.narrowing import Schema
from colony.llm.llama.grammar.partial_json import PartialJson
from colony.llm.llama.grammar.tokens import Mask, grammar_tokens
from colony.llm.llama.vocabulary import Vocabulary
from colony.llm.schema_refs import MAX_PARTS

# Otherwise llguidance tokenizes the grammar's fixed text itself, and allows the model no other tokens.
_HEADER = '%llguidance {"no_forcing": true}\n'
# Each optional field that may come next takes four of the parser's items.
_LIMITS = LLParserLimits(max_items_in_row=5 * MAX_PARTS, step_max_items=20 * MAX_PARTS, verbose_errors=False)
_VALUE_STARTS = re.compile(rb'[-0-9"\[{]')


class Grammar:
    """The state of one reply in a Lark grammar. Matching starts at the first token that it is given.

    A special token is allowed only where the grammar names it, and a stop token wherever it may end.
    """

    def __init__(self, lark: str, vocabulary: Vocabulary) -> None:
        self._tokens = grammar_tokens(vocabulary)
        parts = lark.split(EMBEDDED)
        numbers = {schema: number for number, schema in enumerate(dict.fromkeys(parts[1::2]))}
        parts[1::2] = [f"embedded_json_{numbers[schema]}" for schema in parts[1::2]]
        # Where the probe and a schema's number are allowed, a document of that schema may start.
        parts += [
            f'\nembedded_json_{number}: <[{self._tokens.probe}]> "{number};" | %json {schema}'
            for schema, number in numbers.items()
        ]
        self._schemas: list[Schema] = [json.loads(schema) for schema in numbers]
        self._document: PartialJson | None = None
        self._matcher = LLMatcher(
            self._tokens.tokenizer, _HEADER + "".join(parts), log_level=0, limits=_LIMITS
        )
        if self._matcher.is_error():
            raise unsupported_schema_error(self._matcher.get_error())

    @classmethod
    def from_schema(cls, schema: Schema, vocabulary: Vocabulary) -> Self:
        return cls(f"start: {json_rule(schema)}", vocabulary)

    @property
    def may_end(self) -> bool:
        """Whether the text so far is complete."""
        return self._matcher.is_accepting() and (not self._document or self._document.may_stop)

    @property
    def ended(self) -> bool:
        """Whether the text is complete and nothing can follow, so that the reply needs no further step."""
        return self._matcher.is_stopped()

    def mask(self) -> Mask:
        """Return the tokens that may come next. `take` may still reject one, by a rule of `PartialJson`."""
        bits = self._matcher.compute_bitmask()
        self._check()
        mask = np.frombuffer(bits, np.uint8, self._tokens.mask_bytes)
        room = self._document.digits_left if self._document else None
        return mask if room is None else self._tokens.limit_digits(mask, room)

    def take(self, token: int, *, masked: bool = False) -> bool:
        """Consume a token if it is allowed, and return whether it was. `masked`: it is in `mask`."""
        # llguidance validates a stop token only as the end, although a grammar may name it as well.
        if not (masked or self._matcher.validate_tokens([token]) or self._names_stop(token)):
            return False
        document = self._after(token)
        if document and (
            document.broken or (document.may_be_dead_end and not self._has_continuation(token, document))
        ):
            return False
        self._matcher.consume_token(token)
        self._check()
        self._document = document
        return True

    def _names_stop(self, token: int) -> bool:
        return token in self._tokens.stops and _has(self.mask(), token)

    def _after(self, token: int) -> PartialJson | None:
        """Return the JSON document that is open after a token, which may end one and start another."""
        piece, document, done = self._tokens.pieces[token], self._document, 0
        if document and not piece:
            return None if document.may_stop else document._replace(broken=True)
        while piece:
            if document:
                document, done = document.read(piece, done)
                if document:
                    return document
            if not (start := _VALUE_STARTS.search(piece, done)):
                break
            schemas = self._schemas_after(piece[: start.start()])
            document, done = (PartialJson.start(schemas), start.start()) if schemas else (None, start.end())
        return None

    def _schemas_after(self, text: bytes) -> list[Schema]:
        def allowed(label: str) -> bool:
            spell = self._tokens.of_byte.get
            tokens = [*map(spell, text), self._tokens.probe, *map(spell, label.encode())]
            return self._matcher.validate_tokens([x for x in tokens if x is not None]) == len(tokens)

        return [x for number, x in enumerate(self._schemas) if allowed(f"{number};")] if allowed("") else []

    def _has_continuation(self, token: int, document: PartialJson) -> bool:
        """Search, byte by byte, for a continuation that the grammar allows and that is not a dead end."""
        paths = [([token], document)]
        while paths:
            path, document = paths.pop()
            self._matcher.consume_tokens(path)
            mask, may_end = self._matcher.compute_bitmask(), self._matcher.is_accepting()
            self._matcher.rollback(len(path))
            self._check()
            if may_end and document.may_stop:
                return True
            for byte, step in self._tokens.of_byte.items():
                if _has(mask, step):
                    after, _ = document.read(bytes([byte]), 0)
                    if not (after and (after.broken or after.may_be_dead_end)):
                        return True
                    if not after.broken:
                        paths.append(([*path, step], after))
        return False

    def _check(self) -> None:
        if self._matcher.is_error():
            cause = cause_of(self._matcher.get_error())
            raise BadAnswer(f"the answer cannot go on within its schema: {cause}; simplify it")


def _has(mask: Mask | bytes, token: int) -> bool:
    return bool(mask[token >> 3] >> (token & 7) & 1)
