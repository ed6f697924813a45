"""The tables of a colony.db.

The schema decides the speed. A row for every hop would cost more than the hop, so the record of a commit is
one row of `segments`, and only the envelopes still waiting at the commit get a row of `mail`.
"""

APPLICATION_ID = int.from_bytes(b"CLNY")
VERSION = 1

TABLES = (
    # The shape. `meta` holds the revision and the last root document applied.
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL)",
    """CREATE TABLE nodes (
        id INTEGER PRIMARY KEY, path TEXT NOT NULL, type TEXT NOT NULL,
        removed_in INTEGER,  -- the revision, or NULL while the node is live
        node BLOB NOT NULL)""",
    "CREATE TABLE edges (edge TEXT PRIMARY KEY)",
    """CREATE TABLE templates (
        name TEXT, version TEXT, files TEXT NOT NULL, PRIMARY KEY (name, version))""",
    """CREATE TABLE mutation_log (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, requester TEXT NOT NULL, digest TEXT NOT NULL,
        outcome TEXT NOT NULL, revision INTEGER NOT NULL, error_code TEXT, details TEXT NOT NULL,
        body TEXT NOT NULL, changes BLOB)""",
    # What each cell has. `cell` is always a node's id.
    "CREATE TABLE states (cell INTEGER PRIMARY KEY, state BLOB NOT NULL)",
    "CREATE TABLE overlays (cell INTEGER PRIMARY KEY, overlay BLOB NOT NULL)",
    "CREATE TABLE cell_rows (cell INTEGER, name TEXT, key, row BLOB NOT NULL, PRIMARY KEY (cell, name, key))",
    """CREATE TABLE mail (
        id INTEGER PRIMARY KEY, cell INTEGER NOT NULL, trace INTEGER NOT NULL, weight INTEGER NOT NULL,
        letter BLOB NOT NULL)""",
    "CREATE INDEX mail_by_cell ON mail (cell, id, weight)",
    """CREATE TABLE timers (
        cell INTEGER, key TEXT, due REAL NOT NULL, route TEXT NOT NULL, body BLOB NOT NULL,
        PRIMARY KEY (cell, key))""",
    # What a cell's unfinished turn has done so far: its asks, and the times it began to call a model.
    """CREATE TABLE asks (
        cell INTEGER, key TEXT, callee INTEGER NOT NULL, letter INTEGER NOT NULL, reply BLOB, code TEXT,
        detail TEXT, PRIMARY KEY (cell, key))""",
    "CREATE TABLE attempts (cell INTEGER PRIMARY KEY, count INTEGER NOT NULL)",
    # The record. A trace's id is its first envelope's, so `last_id` and `oldest_trace` bracket the segments
    # that may hold it, and `traces` (packed 64-bit ids) settles the matter without decoding one.
    """CREATE TABLE segments (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, last_id INTEGER NOT NULL, oldest_trace INTEGER NOT NULL,
        traces BLOB NOT NULL, turns BLOB NOT NULL, letters BLOB NOT NULL)""",
    "CREATE INDEX segments_by_trace ON segments (last_id, oldest_trace)",
    "CREATE INDEX segments_by_time ON segments (at)",
    """CREATE TABLE dead_letters (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, cell INTEGER NOT NULL, trace INTEGER NOT NULL,
        code TEXT NOT NULL, detail TEXT NOT NULL, letter BLOB NOT NULL)""",
    "CREATE INDEX dead_letters_by_trace ON dead_letters (trace)",
    "CREATE INDEX dead_letters_by_cell ON dead_letters (cell, at)",
    """CREATE TABLE failures (
        at REAL NOT NULL, cell INTEGER NOT NULL,
        letter INTEGER,  -- NULL for a background task
        error TEXT NOT NULL)""",
    "CREATE INDEX failures_by_cell ON failures (cell, at)",
    """CREATE TABLE model_calls (
        at REAL NOT NULL, cell INTEGER NOT NULL, letter INTEGER NOT NULL, model TEXT NOT NULL,
        seconds REAL NOT NULL, prompt_tokens INTEGER NOT NULL, reused_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL, first_token_seconds REAL, evictions INTEGER)""",
    "CREATE INDEX model_calls_by_cell ON model_calls (cell, at)",
    """CREATE TABLE scores (
        at REAL NOT NULL, cell INTEGER NOT NULL, letter INTEGER NOT NULL, name TEXT NOT NULL,
        value REAL NOT NULL)""",
    "CREATE INDEX scores_by_cell ON scores (cell, at)",
)

MIGRATIONS: dict[int, tuple[str, ...]] = {}
"""For each older version, the statements that take a file to the next. `TABLES` is always the latest."""


def upgrade(version: int) -> tuple[str, ...]:
    """Return the one transaction that brings a file up to date. Version 0 is an empty file."""
    steps = (sql for older in range(version, VERSION) for sql in MIGRATIONS[older]) if version else TABLES
    return *steps, f"PRAGMA application_id = {APPLICATION_ID}", f"PRAGMA user_version = {VERSION}"
