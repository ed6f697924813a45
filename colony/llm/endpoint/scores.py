"""Scoring options from the likeliest tokens that a server lists."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import NamedTuple

from colony.llm.endpoint.events import Token
from colony.llm.errors import BadAnswer, InvalidValue, ModelError

_MAX_CACHED_COUNTS = 4096
_DECORATION = " \n*_`'\""


def first_token_of(answer: str, tokens: Sequence[Token]) -> Token | None:
    """Return the token at which `answer` begins. `answer` is a suffix of the text of `tokens`."""
    rest, answer = "", answer.strip()
    for token in reversed(tokens):
        rest = token.token + rest
        if rest.lstrip().startswith(answer):
            return token
    return None


class Score(NamedTuple):
    log_probability: float
    certain: bool
    """Whether the server showed all of the option. Otherwise this is the most that it could score."""


class Scorer:
    """The API lists only the top tokens at each position of the reply that the model writes."""

    def __init__(self, server: str, count: Callable[[str], Awaitable[int]], counts: dict[str, int]) -> None:
        """`count` returns the token count of a prompt that ends with a text, or 0. `counts` caches it."""
        self._server = server
        self._count = count
        self._counts = counts

    async def score(self, reply: Sequence[Token], options: Sequence[str]) -> list[Score]:
        server, likeliest = self._server, _likeliest(reply[0]) if reply else {}
        if not likeliest:
            raise ModelError(f"{server} gives no log-probabilities; use `answer` with a Literal instead")
        firsts = {option: await self._first_token(option, likeliest) for option in options}
        listed = [token for token in firsts.values() if token is not None]
        if not listed:
            top = sorted(likeliest, key=likeliest.__getitem__, reverse=True)
            raise BadAnswer(
                f"no option is among the {len(likeliest)} likeliest replies that {server} lists, "
                f"which begin with {', '.join(map(repr, top[:3]))}"
            )
        if len(set(listed)) < len(listed):
            raise InvalidValue("an endpoint needs options that differ in their first token; reword one")
        return [_follow(option, firsts[option], reply) for option in options]

    async def _first_token(self, option: str, listed: Iterable[str]) -> str | None:
        """A listed token may be a prefix of an option without being its first token, as "A" is of "Alert".

        Not every server can tokenize, but all count a prompt's tokens. Removing the true first token lowers
        the count by one.
        """
        for token in sorted(filter(option.startswith, listed), key=len, reverse=True):
            if (
                token == option
                or await self._token_count(option) == await self._token_count(option[len(token) :]) + 1
            ):
                return token
        return None

    async def _token_count(self, text: str) -> int:
        if not (size := self._counts.get(text) or await self._count(text)):
            raise InvalidValue(
                f"{self._server} counts no tokens, so it cannot show how {text!r:.80} begins; "
                "score options of one token, such as Yes and No"
            )
        if len(self._counts) >= _MAX_CACHED_COUNTS:
            self._counts.clear()
        self._counts[text] = size
        return size


def _follow(option: str, token: str | None, reply: Sequence[Token]) -> Score:
    """Sum the tokens of `option`, from its first `token`, for as long as the reply spells it."""
    total, rest = 0.0, option
    for index, place in enumerate(reply):
        if not (likeliest := _likeliest(place)):
            break
        if index:
            starts = filter(rest.startswith, likeliest)
            token = max(starts, key=likeliest.__getitem__, default=None)
        if token is None:
            # A token that is not listed is at most as likely as the last one that is.
            return Score(total + min(likeliest.values()), False)
        total, rest = total + likeliest[token], rest.removeprefix(token)
        if not rest or token != place.token:
            break
    # A model that writes "**harmless**" also means "Harmless" by "Harm".
    written = "".join(place.token for place in reply).lstrip(_DECORATION).casefold()
    return Score(total, not rest or written.startswith(option.casefold()))


def _likeliest(place: Token) -> dict[str, float]:
    return {
        t.token: t.logprob for t in reversed(place.top_logprobs or []) if t.token and t.logprob is not None
    }
