import pytest

from colony.llm import open_model
from colony.llm.errors import InvalidValue
from tests.llm.endpoint.servers import FRANCE, STOP, event, events, refusal

PARIS = event("Paris") + STOP
STANDARD = {"model", "messages", "max_tokens", "temperature", "stream"}


def strict(known, server_message):
    def answer(request):
        unknown = sorted(request.keys() - known)
        return refusal(server_message.format(unknown[0])) if unknown else PARIS

    return answer


async def test_sampling_is_the_server_s_own_but_for_what_the_call_sets(server):
    server.answers = lambda _: PARIS
    how = {"top_k": 20, "top_p": 0.5, "min_p": 0.1, "presence_penalty": 1, "frequency_penalty": -1}
    async with open_model(server.spec()) as model:
        await model.chat(FRANCE)
        await model.chat(FRANCE, temperature=None, repeat_penalty=1.1, stop=["\n"], **how)
    default, given = server.requests
    how |= {"repeat_penalty": 1.1, "repetition_penalty": 1.1, "stop": ["\n"]}
    assert (default["temperature"], default.keys() & how.keys()) == (0, set())
    assert given.items() >= how.items()
    assert "temperature" not in given


@pytest.mark.parametrize("server_message", ["Unrecognized request argument supplied: {}", "unknown field"])
async def test_a_field_that_is_refused_is_left_out_from_then_on(server, server_message):
    server.answers = strict(STANDARD, server_message)
    async with open_model(server.spec()) as model:
        assert (await model.chat(FRANCE, stop=["is"])).value == "Par"
        server.requests.clear()
        await model.chat(FRANCE)
    assert len(server.requests) == 1


async def test_only_the_refused_spelling_is_left_out(server):
    known = STANDARD | {"stream_options", "reasoning_effort", "repetition_penalty"}
    server.answers = strict(known, "{}: Extra inputs are not permitted")
    async with open_model(server.spec()) as model:
        await model.chat(FRANCE, repeat_penalty=1.1)
    assert server.requests[-1].keys() == known


@pytest.mark.parametrize("how", [{"top_k": 5}, {"repeat_penalty": 1.1}])
async def test_a_setting_of_the_caller_s_is_never_dropped_in_silence(server, how):
    server.answers = strict(STANDARD, "Unknown parameter: '{}'")
    async with open_model(server.spec()) as model:
        with pytest.raises(InvalidValue, match=r"top_k|_penalty"):
            await model.chat(FRANCE, **how)


async def test_a_server_that_has_no_effort_of_none_gets_low(server):
    server.answers = [refusal("Harmony does not support reasoning_effort='none'"), PARIS]
    async with open_model(server.spec()) as model:
        await model.chat(FRANCE)
    assert server.requests[1]["reasoning_effort"] == "low"


async def test_the_limit_takes_its_newer_name_where_the_older_is_refused(server):
    server.answers = [refusal("'max_tokens' is not supported. Use 'max_completion_tokens' instead."), PARIS]
    async with open_model(server.spec()) as model:
        await model.chat(FRANCE, max_tokens=7)
    assert server.requests[1]["max_completion_tokens"] == 7


async def test_no_field_is_dropped_for_good_after_a_retry_that_also_fails(server):
    server.answers = [refusal("unknown role")] * 2 + [PARIS]
    async with open_model(server.spec()) as model:
        with pytest.raises(InvalidValue, match="unknown role"):
            await model.chat(FRANCE)
        await model.chat(FRANCE)
    assert server.requests[2] == server.requests[0]


async def test_stop_strings_beyond_the_server_s_limit_of_four_still_apply(server):
    server.answers = [events("abcdefg") + STOP]
    async with open_model(server.spec()) as model:
        assert (await model.chat(FRANCE, stop=[*"1234", "de"])).value == "abc"
    assert server.requests[0]["stop"] == [*"1234"]
