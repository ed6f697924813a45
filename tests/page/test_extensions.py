from colony.server import actions, app
from tests.server.rig import served
from tests.test_docs import blocks


async def test_the_example_of_the_docs_lists_shows_and_ships_an_order(monkeypatch):
    exec(blocks("docs/guides/page-extensions.md", "python")[0], example := {"__name__": __name__})
    monkeypatch.setattr(app, "installed_extensions", lambda: [example["extension"]])
    async with served() as (colony, client):
        await colony.spawn("/shop", example["Shop"]())
        await colony.tell("/shop", example["Order"](7, "a kettle"))
        await colony.wait_idle()
        await colony.flush()
        assert '<a href="?order=7">a kettle</a>' in (await client.get("/")).text
        assert "colony ship 7" in (await client.get("/?order=7")).text
        assert (await client.get("/?order=6")).status_code == 404
        done = await client.post("/act", content=actions.as_request(example["Ship"](7, "a kettle")))
        assert done.json() == {"message": "Order 7 is shipped."}
        assert "nothing-needed" in (await client.get("/")).text
