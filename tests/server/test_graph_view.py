import subprocess
import sys
from itertools import combinations

from hypothesis import given, settings
from hypothesis import strategies as st

from colony.cli.mermaid import flowchart
from colony.server.graph_layout import BOX_HEIGHT, BOX_WIDTH, lay_out
from colony.server.graph_view import MAX_BOXES, draw_graph
from colony.views import EdgeView, GraphView, NodeView

NAMES = [*"abcdefghij"]


@settings(deadline=None)
@given(st.sets(st.tuples(st.sampled_from(NAMES), st.sampled_from(NAMES)), max_size=25))
def test_any_graph_is_drawn_whole_with_no_box_on_another(edges):
    layout = lay_out(NAMES, edges)
    assert (set(layout.boxes), set(layout.arrows)) == (set(NAMES), edges)
    for (x0, y0), (x1, y1) in combinations(layout.boxes.values(), 2):
        assert abs(x0 - x1) >= BOX_WIDTH or abs(y0 - y1) >= BOX_HEIGHT
    for x, y in layout.boxes.values():
        assert 0 <= x <= layout.width - BOX_WIDTH and 0 <= y <= layout.height - BOX_HEIGHT


def test_a_large_colony_is_drawn_by_hives_and_says_what_it_leaves_out():
    ring = [f"/big/c{number}" for number in range(1000)]
    nodes = [NodeView("/big", "hive", {}), *(NodeView(path, "relay", {}) for path in ["/a", *ring])]
    edges = [EdgeView("/a", ring[0]), *map(EdgeView, ring, [*ring[1:], ring[0]])]
    whole, inner = (draw_graph(GraphView(1, nodes, edges), scope) for scope in ("/", "/big"))
    assert (whole.types, list(whole.edges), whole.left_out) == (
        {"/big": "hive", "/a": "relay"},
        [("/a", "/big")],
        "",
    )
    assert len(inner.layout.boxes) == MAX_BOXES
    assert inner.left_out.startswith("880 nodes and 881 edges")


def test_mermaid_shows_hives_their_edges_and_the_door_and_escapes_text():
    nodes = [NodeView("/end", "hive", {}), NodeView("/end/w", "relay", {})]
    edges = [
        EdgeView("/end", "/end/w", 'body.x == "<b>|`%%"\n&& true'),
        EdgeView("/end/w", "/colony/mutations", default=True),
    ]
    assert list(flowchart(GraphView(1, nodes, edges))) == [
        "flowchart LR",
        '  subgraph n0_hive ["end"]',
        '    n0(("/end"))',
        '    n1["w<br>relay"]',
        "  end",
        '  door[["/colony/mutations"]]',
        '  n0 -->|"body.x == #34;#60;b#62;#124;#96;#37;#37;#34; #38;#38; true"| n1',
        "  n1 -.-> door",
    ]


def test_the_command_prints_mermaid(tmp_path):
    def colony(*arguments):
        command = [sys.executable, "-m", "colony.cli", *arguments, "--db", tmp_path / "colony.db"]
        return subprocess.run(command, capture_output=True, text=True, check=False)

    (file := tmp_path / "diff.json").write_text(
        '{"diff": {"add_nodes": [{"name": "r", "template": "relay"}]}}'
    )
    colony("apply", file)
    assert colony("graph", "--mermaid").stdout == 'flowchart LR\n  n0["r<br>relay"]\n'
    assert colony("graph", "--mermaid", "--json").returncode == 2
