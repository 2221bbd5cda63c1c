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
LEDGER_TABLES = "threadgoal_budgets_v1, threadgoal_spend_v1"
