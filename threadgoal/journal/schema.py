"""The journal's tables, which are the same on both databases."""

ENTRIES = """
CREATE TABLE IF NOT EXISTS threadgoal_entries_v1 (
    journal TEXT NOT NULL,
    seq BIGINT NOT NULL,
    kind TEXT NOT NULL,
    encoded BOOLEAN NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (journal, seq)
);
CREATE TABLE IF NOT EXISTS threadgoal_drafts_v1 (
    journal TEXT NOT NULL,
    seq BIGINT NOT NULL,
    stop BIGINT NOT NULL,
    encoded BOOLEAN NOT NULL,
    body BYTEA NOT NULL,
    PRIMARY KEY (journal, seq, stop)
);
CREATE TABLE IF NOT EXISTS threadgoal_threads_v1 (
    namespace TEXT NOT NULL,
    thread_id TEXT NOT NULL,
    journal TEXT NOT NULL,
    task_queue TEXT NOT NULL,
    active_at DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (namespace, thread_id, journal)
);
"""

# `at` is in microseconds since 1970. In a `daily` row it is a midnight in UTC.
USAGE = """
CREATE TABLE IF NOT EXISTS threadgoal_usage_v1 (
    daily BOOLEAN NOT NULL,
    at BIGINT NOT NULL,
    thread_id TEXT NOT NULL,
    model TEXT NOT NULL,
    tokens BIGINT NOT NULL,
    input_tokens BIGINT NOT NULL,
    output_tokens BIGINT NOT NULL,
    cached_tokens BIGINT NOT NULL,
    estimated_tokens BIGINT NOT NULL,
    requests BIGINT NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    estimated_cost DOUBLE PRECISION NOT NULL,
    PRIMARY KEY (daily, at, thread_id, model)
);
"""

# A row of spend is either what a budget's threads were charged on one day, with no journal, or the
# reservation of one request. A reservation holds `most` until its time is up. If no response has
# replaced it by then, it counts as spent at `tokens` and `cost`.
# A row with a `seq` of -1 marks that a run in its journal went uncounted on that day.
LEDGER = """
CREATE TABLE IF NOT EXISTS threadgoal_budgets_v1 (
    prefix TEXT PRIMARY KEY,
    token_budget BIGINT,
    cost_budget DOUBLE PRECISION,
    per TEXT
);
CREATE TABLE IF NOT EXISTS threadgoal_spend_v1 (
    prefix TEXT NOT NULL,
    journal TEXT NOT NULL DEFAULT '',
    seq BIGINT NOT NULL DEFAULT 0,
    day INTEGER NOT NULL,
    tokens DOUBLE PRECISION NOT NULL,
    cost DOUBLE PRECISION NOT NULL,
    most_tokens DOUBLE PRECISION NOT NULL DEFAULT 0,
    most_cost DOUBLE PRECISION NOT NULL DEFAULT 0,
    held_until DOUBLE PRECISION NOT NULL DEFAULT 0,
    PRIMARY KEY (journal, seq, prefix, day)
);
CREATE INDEX IF NOT EXISTS threadgoal_spend_v1_prefix ON threadgoal_spend_v1 (prefix);
"""

ALL = ENTRIES + USAGE + LEDGER
TABLES = [
    f"threadgoal_{name}_v1"
    for name in ("entries", "drafts", "threads", "usage", "budgets", "spend")
]
