"""The tables of a colony.db.

The schema is designed for speed. A row for every hop would cost more than the hop, so a commit's history is
one row of `segments`, and only the envelopes still waiting at the commit get a row of `mail`.
"""

APPLICATION_ID = int.from_bytes(b"CLNY")
VERSION = 4

TABLES = (
    # The graph. `meta` holds the revision, the last root document applied, and other single values.
    "CREATE TABLE meta (key TEXT PRIMARY KEY, value NOT NULL)",
    """CREATE TABLE nodes (
        id INTEGER PRIMARY KEY, path TEXT NOT NULL, type TEXT NOT NULL,
        removed_in INTEGER,  -- the revision, or NULL while the node is live
        node BLOB NOT NULL)""",
    "CREATE INDEX nodes_by_path ON nodes (path)",
    "CREATE TABLE edges (edge TEXT PRIMARY KEY)",
    """CREATE TABLE templates (
        name TEXT, version TEXT, files TEXT NOT NULL, PRIMARY KEY (name, version))""",
    """CREATE TABLE mutation_log (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, requester TEXT NOT NULL, digest TEXT NOT NULL,
        outcome TEXT NOT NULL, revision INTEGER NOT NULL, error_code TEXT, details TEXT NOT NULL,
        body TEXT NOT NULL, changes BLOB)""",
    "CREATE INDEX refused_mutations ON mutation_log (id) WHERE outcome = 'rejected'",
    # Cells' data. `node` and `cell` are a node's id. `key` tells the instances of one node apart, and
    # is empty where there is only one. `version` is unused: a migrated value holds its own.
    """CREATE TABLE instances (
        node INTEGER, key TEXT DEFAULT '', state BLOB NOT NULL, version INTEGER NOT NULL DEFAULT 0,
        PRIMARY KEY (node, key))""",
    "CREATE TABLE overlays (cell INTEGER PRIMARY KEY, overlay BLOB NOT NULL)",
    """CREATE TABLE cell_rows (
        node INTEGER, key TEXT DEFAULT '', name TEXT, row_key, row BLOB NOT NULL,
        PRIMARY KEY (node, key, name, row_key))""",
    """CREATE TABLE timers (
        node INTEGER, key TEXT DEFAULT '', name TEXT, due REAL NOT NULL, route TEXT NOT NULL,
        type_id INTEGER NOT NULL DEFAULT 0, body BLOB NOT NULL, after REAL, every REAL,
        last_sent INTEGER NOT NULL DEFAULT 0, PRIMARY KEY (node, key, name))""",
    "CREATE INDEX timers_of_keys ON timers (due, node, key, name) WHERE key <> ''",
    # A message that waits, with its attempts so far. If `body` is set, the message's own is in `bodies`.
    """CREATE TABLE mail (
        id INTEGER PRIMARY KEY, node INTEGER NOT NULL, key TEXT NOT NULL DEFAULT '', trace INTEGER NOT NULL,
        route TEXT NOT NULL, bytes INTEGER NOT NULL, body BLOB,
        attempts INTEGER NOT NULL DEFAULT 0, bugs INTEGER NOT NULL DEFAULT 0, seconds REAL NOT NULL DEFAULT 0,
        not_before REAL NOT NULL DEFAULT 0, wait REAL NOT NULL DEFAULT 0, cause TEXT NOT NULL DEFAULT '',
        stuck_since REAL NOT NULL DEFAULT 0, boots INTEGER NOT NULL DEFAULT 0,
        deaths INTEGER NOT NULL DEFAULT 0, message BLOB NOT NULL)""",
    "CREATE INDEX mail_by_instance ON mail (node, key, id, bytes)",
    "CREATE INDEX waiting_tunes ON mail (node) WHERE route = 'Tune'",
    "CREATE INDEX mail_by_body ON mail (body) WHERE body IS NOT NULL",
    "CREATE INDEX troubled_mail ON mail (id) WHERE attempts OR stuck_since OR boots OR deaths",
    # What a message's turn has done so far. Deleted once it is handled, but kept for a dead letter.
    """CREATE TABLE steps (
        message INTEGER, number INTEGER, node INTEGER NOT NULL, kind TEXT NOT NULL, name TEXT NOT NULL,
        input BLOB, status TEXT NOT NULL, result BLOB, callee INTEGER, awaits INTEGER,
        PRIMARY KEY (message, number))""",
    "CREATE INDEX steps_by_awaited ON steps (awaits) WHERE awaits IS NOT NULL",
    # `path` is the target's, or the sender's if there was no target.
    """CREATE TABLE dead_letters (
        position INTEGER PRIMARY KEY AUTOINCREMENT, id INTEGER NOT NULL, at REAL NOT NULL,
        node INTEGER NOT NULL, key TEXT NOT NULL DEFAULT '', path TEXT NOT NULL, trace INTEGER NOT NULL,
        route TEXT NOT NULL, code TEXT NOT NULL, body BLOB, detail TEXT NOT NULL, message BLOB NOT NULL)""",
    "CREATE INDEX dead_letters_by_id ON dead_letters (id)",
    "CREATE INDEX dead_letters_by_trace ON dead_letters (trace)",
    "CREATE INDEX dead_letters_by_node ON dead_letters (node, at)",
    "CREATE INDEX dead_letters_by_body ON dead_letters (body) WHERE body IS NOT NULL",
    # A large body is stored once under its hash, however many cells it waits for.
    "CREATE TABLE bodies (hash BLOB PRIMARY KEY, body BLOB NOT NULL)",
    *(
        f"""CREATE TRIGGER unused_body_of_{table} AFTER DELETE ON {table} WHEN old.body IS NOT NULL BEGIN
            DELETE FROM bodies WHERE hash = old.body
                AND NOT EXISTS (SELECT 1 FROM mail WHERE body = old.body)
                AND NOT EXISTS (SELECT 1 FROM dead_letters WHERE body = old.body);
        END"""
        for table in ("mail", "dead_letters")
    ),
    # The history. A trace's id is its first envelope's, so `last_id` and `oldest_trace` bound the segments
    # that may hold it, and `traces` (packed 64-bit ids) tells for sure without decoding a segment.
    """CREATE TABLE segments (
        id INTEGER PRIMARY KEY, at REAL NOT NULL, last_id INTEGER NOT NULL, oldest_trace INTEGER NOT NULL,
        traces BLOB NOT NULL, turns BLOB NOT NULL, letters BLOB NOT NULL)""",
    "CREATE INDEX segments_by_trace ON segments (last_id, oldest_trace)",
    "CREATE INDEX segments_by_time ON segments (at)",
    """CREATE TABLE failures (
        at REAL NOT NULL, cell INTEGER NOT NULL,
        letter INTEGER,  -- NULL for a background task
        error TEXT NOT NULL)""",
    "CREATE INDEX failures_by_cell ON failures (cell, at)",
    "CREATE INDEX failures_by_letter ON failures (letter)",
    # The calls that were answered, in the form that `stats` adds up.
    """CREATE TABLE model_calls (
        at REAL NOT NULL, cell INTEGER NOT NULL, letter INTEGER NOT NULL, model TEXT NOT NULL,
        seconds REAL NOT NULL, prompt_tokens INTEGER NOT NULL, reused_tokens INTEGER NOT NULL,
        output_tokens INTEGER NOT NULL, first_token_seconds REAL, evictions INTEGER)""",
    "CREATE INDEX model_calls_by_cell ON model_calls (cell, at)",
    "CREATE INDEX model_calls_by_letter ON model_calls (letter)",
    # Every call, failed ones too, as a `ModelCall`.
    """CREATE TABLE model_requests (
        id INTEGER PRIMARY KEY, cell INTEGER NOT NULL, letter INTEGER NOT NULL, at REAL NOT NULL,
        call BLOB NOT NULL)""",
    "CREATE INDEX model_requests_by_letter ON model_requests (letter)",
    # A request's packed `CallText`. `position` is the bytes of this row and of all before it, so the first
    # and the last row tell how much the table holds.
    """CREATE TABLE model_texts (
        position INTEGER PRIMARY KEY, request INTEGER NOT NULL, at REAL NOT NULL, node INTEGER NOT NULL,
        key TEXT NOT NULL, text BLOB NOT NULL)""",
    "CREATE INDEX model_texts_by_request ON model_texts (request)",
    "CREATE INDEX model_texts_by_instance ON model_texts (node, key)",
    # `count` of an attempt's `StepRun`s. They are written at its end, so a step's commit costs no more.
    """CREATE TABLE step_runs (
        at REAL NOT NULL, letter INTEGER NOT NULL, count INTEGER NOT NULL, runs BLOB NOT NULL)""",
    "CREATE INDEX step_runs_by_letter ON step_runs (letter, count)",
    """CREATE TABLE scores (
        at REAL NOT NULL, cell INTEGER NOT NULL, letter INTEGER NOT NULL, name TEXT NOT NULL,
        value REAL NOT NULL)""",
    "CREATE INDEX scores_by_cell ON scores (cell, at)",
    # Mail of a type that its cell `awaits`, until a wait takes it.
    """CREATE TABLE awaited (
        id INTEGER PRIMARY KEY, node INTEGER NOT NULL, key TEXT NOT NULL, trace INTEGER NOT NULL,
        route TEXT NOT NULL, message BLOB NOT NULL)""",
    "CREATE INDEX awaited_by_instance ON awaited (node, key, route)",
    # A message that was sent with an idempotency key, `name`, and its reply once it has one.
    """CREATE TABLE idempotency (
        message INTEGER PRIMARY KEY, node INTEGER NOT NULL, path TEXT NOT NULL, key TEXT NOT NULL,
        name TEXT NOT NULL, digest BLOB NOT NULL, told INTEGER NOT NULL, expires REAL NOT NULL,
        reply BLOB)""",
    "CREATE INDEX idempotency_by_name ON idempotency (name, key)",
    "CREATE INDEX idempotency_by_expiry ON idempotency (expires)",
)
