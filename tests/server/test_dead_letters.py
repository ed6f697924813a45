from tests.runtime.rig import cause_trouble
from tests.server.rig import on_asyncio, served

DEAD, STUCK = "/colony/dead_letters", "/colony/stuck"


@on_asyncio
async def test_dead_letters_and_stuck_messages_are_listed_and_settled():
    async with served() as (colony, client):
        service = await cause_trouble(colony)
        first, _, stuck, _ = service.ids
        [census] = (await client.get(f"{DEAD}?cell=/shop")).json()["dead_letters"]
        assert "port" in (await client.get(f"/colony/trace?id={census['id']}")).text
        assert [x["id"] for x in (await client.get(STUCK)).json()["held"]] == [stuck]
        service.errors.clear()
        for path, status in (
            (f"{DEAD}/{first}/drop", 200),
            (f"{DEAD}/all/drop?type=Census", 200),
            (f"{STUCK}/{stuck}/give_up", 200),
            (f"{DEAD}/all/retry?code=handler_failed&since=0", 202),
        ):
            response = await client.post(path)
            assert (response.status_code, response.json()["count"]) == (status, 1)
        await colony.wait_idle()
        assert service.done == [3, 1]
        assert [x["code"] for x in (await client.get(DEAD)).json()["dead_letters"]] == ["given_up"]


@on_asyncio
async def test_a_bad_request_is_explained_and_changes_nothing():
    async with served() as (colony, client):
        first, _, stuck, waiting = (await cause_trouble(colony)).ids
        before = (await client.get(DEAD)).json(), (await client.get(STUCK)).json()
        for path, status in (
            (f"{DEAD}/999/retry", 404),
            (f"{DEAD}/-1/retry", 400),
            (f"{DEAD}/{10**30}/drop", 400),
            (f"{DEAD}/{stuck}/drop", 404),
            (f"{DEAD}/{first}/drop?cell=/worker", 400),
            (f"{DEAD}/all/drop?cel=/worker", 400),
            (f"{DEAD}/all/drop?cell=", 400),
            (f"{DEAD}/all/drop?code=nothing", 400),
            (f"{DEAD}/all/drop?since=soon", 400),
            (f"{STUCK}/{waiting}/retry", 400),
            (f"{STUCK}/999/give_up", 404),
            (f"{STUCK}/{'9' * 5000}/give_up", 400),
            (f"{STUCK}/all/retry", 400),
        ):
            response = await client.post(path)
            assert (response.status_code, "message" in response.json()) == (status, True), path[:80]
        response = await client.post(f"{DEAD}/all/drop", json={"cell": "/nowhere"})
        assert response.status_code == 400 and "query" in response.text
        assert (await client.get(f"{DEAD}/all/drop")).status_code == 405
        assert (await client.post(f"{DEAD}/all/drop", headers={"Authorization": ""})).status_code == 401
        assert ((await client.get(DEAD)).json(), (await client.get(STUCK)).json()) == before


@on_asyncio
async def test_metrics_and_the_page_show_a_stuck_cell_also_after_a_restart(tmp_path):
    async def check(client):
        assert 'colony_cell_stuck{cell="/worker"} 1.0' in (await client.get("/metrics")).text
        page = (await client.get("/")).raise_for_status().text
        assert f"colony stuck --retry {service.ids[2]}" in page and "closed &lt;b&gt;" in page
        assert "Census" in page

    async with served(tmp_path / "c.db") as (colony, client):
        service = await cause_trouble(colony)
        await check(client)
    async with served(tmp_path / "c.db", cells=[service.Worker]) as (colony, client):
        await check(client)
        service.errors.clear()
        assert (await client.post(f"{STUCK}/{service.ids[2]}/retry")).status_code == 202
        await colony.wait_idle()
        assert 'colony_cell_stuck{cell="/worker"} 0.0' in (await client.get("/metrics")).text
        assert "colony stuck --retry" not in (await client.get("/")).text
