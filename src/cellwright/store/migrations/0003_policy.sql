-- A decision of the policy can come before any workspace exists.
CREATE TABLE new_events (
    id INTEGER PRIMARY KEY,
    workspace TEXT REFERENCES workspaces,
    time REAL NOT NULL,
    actor TEXT NOT NULL,
    type TEXT NOT NULL,
    data TEXT NOT NULL
);
INSERT INTO new_events SELECT * FROM events;
DROP TABLE events;
ALTER TABLE new_events RENAME TO events;
CREATE INDEX events_by_workspace ON events (workspace, id);

CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX approvals_by_fingerprint ON approvals (fingerprint);
CREATE INDEX approvals_by_state ON approvals (state);

-- `payer` is a subject under one policy. A person's extension is a negative amount.
CREATE TABLE spending (
    payer TEXT NOT NULL,
    workspace TEXT NOT NULL,
    meter TEXT NOT NULL,
    minute INTEGER NOT NULL,
    amount REAL NOT NULL,
    PRIMARY KEY (payer, meter, minute, workspace)
);
CREATE INDEX spending_by_workspace ON spending (workspace, meter);
