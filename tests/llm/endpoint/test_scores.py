import re

import pytest

from colony.llm import BadAnswer, InvalidValue, open_model
from tests.llm.endpoint.servers import FRANCE, LENGTH, data, event, usage

LIKELIEST = {"A": -1.0, "Error": -1.5, "Harm": -2.0, "H": -3.0, "The": -9.0}
TOKEN = re.compile(r"Alert|Harm|less|The|ft|.", re.DOTALL)


def answering(counts):
    def answer(request):
        size = len(TOKEN.findall(request["messages"][-1]["content"]))
        return event("A", tokens=[LIKELIEST]) + LENGTH + usage(20 + size) * counts

    return answer


async def test_only_an_option_s_own_first_token_counts_and_the_server_is_asked_once(server):
    server.answers, options = answering(counts=True), ["Alert", "Harmless", "Error"]
    async with open_model(server.spec()) as model:
        assert (await model.score(FRANCE, options)).value == {"Alert": -9, "Harmless": -2, "Error": -1.5}
        server.requests.clear()
        await model.score(FRANCE, options)
    assert len(server.requests) == 1


def writing(*places):
    def answer(request):
        size = len(TOKEN.findall(request["messages"][-1]["content"]))
        written = (event(next(iter(top)), tokens=[top]) for top in places[: request["max_tokens"]])
        return "".join(written) + LENGTH + usage(20 + size)

    return answer


THE = {"The": -0.5, "Error": -2.0, "A": -9.0}


@pytest.mark.parametrize(
    ("second", "theft"),
    [
        ({"ft": -0.25, " log": -3.0}, -0.75),
        ({" log": -0.1, "ft": -6.0}, -6.5),
        ({" log": -0.1, "y": -8.0}, -8.5),
    ],
)
async def test_an_option_does_not_win_by_its_first_token_alone(server, second, theft):
    server.answers = writing(THE, second)
    async with open_model(server.spec()) as model:
        assert (await model.score(FRANCE, ["Theft", "Error"])).value == {"Theft": theft, "Error": -2}


async def test_a_winner_that_the_server_cannot_show_is_refused(server):
    server.answers = writing({"I": -0.1} | THE, {" see": -0.1})
    async with open_model(server.spec()) as model:
        with pytest.raises(BadAnswer, match=r"writes 'I see', .* whether 'Theft' is the likeliest"):
            await model.score(FRANCE, ["Theft", "Error"])


async def test_an_option_that_the_model_writes_in_bold_or_another_case_wins(server):
    server.answers = writing({"**": -0.1} | THE, {"theft": -0.1})
    async with open_model(server.spec()) as model:
        assert (await model.score(FRANCE, ["Theft", "Error"])).value == {"Theft": -0.5, "Error": -2}


async def test_a_server_that_counts_nothing_scores_only_whole_tokens(server):
    server.answers = answering(counts=False)
    async with open_model(server.spec()) as model:
        assert (await model.score(FRANCE, ["Error", "Fine"])).value == {"Error": -1.5, "Fine": -9}
        with pytest.raises(InvalidValue, match="cannot show how 'Alert' begins"):
            await model.score(FRANCE, ["Error", "Alert"])


async def test_output_that_the_server_cannot_parse_is_a_bad_answer_and_no_outage(server):
    server.answers = [data({"error": {"code": 500, "message": "Failed to parse input at pos 89"}})]
    async with open_model(server.spec()) as model:
        with pytest.raises(BadAnswer, match="Failed to parse input"):
            await model.chat(FRANCE)
