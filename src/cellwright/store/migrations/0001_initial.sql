-- Columns named `body`, `data` and `header` hold JSON, which can carry any text, even lone
-- surrogates. Other columns exist to be searched.

CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL,
    root TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (subject, root, name)
);

CREATE TABLE notebooks (
    workspace TEXT PRIMARY KEY REFERENCES workspaces,
    revision INTEGER NOT NULL,
    next_number INTEGER NOT NULL,
    header TEXT NOT NULL
);

CREATE TABLE cells (
    workspace TEXT NOT NULL REFERENCES workspaces,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, id)
);

-- What the .ipynb held when we last wrote or read it: the base for merging outside edits.
CREATE TABLE file_states (
    id INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL REFERENCES workspaces,
    signature TEXT NOT NULL,
    staged_name TEXT,
    body TEXT NOT NULL
);

-- `key` names the outputs of one execution, or those read from one cell of a file.
CREATE TABLE outputs (
    key TEXT NOT NULL,
    position INTEGER NOT NULL,
    workspace TEXT NOT NULL REFERENCES workspaces,
    kind TEXT NOT NULL,
    stamp INTEGER NOT NULL,
    bytes INTEGER NOT NULL,
    lines INTEGER NOT NULL,
    display_id TEXT,
    blob TEXT,
    body TEXT,
    PRIMARY KEY (key, position)
);
CREATE INDEX outputs_by_workspace ON outputs (workspace, display_id);

CREATE TABLE runs (
    workspace TEXT NOT NULL REFERENCES workspaces,
    number INTEGER NOT NULL,
    finished INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, number)
);

CREATE TABLE executions (
    workspace TEXT NOT NULL REFERENCES workspaces,
    run INTEGER NOT NULL,
    position INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, run, position)
);

CREATE TABLE inputs (
    workspace TEXT NOT NULL REFERENCES workspaces,
    path TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
);

CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL REFERENCES workspaces,
    time REAL NOT NULL,
    actor TEXT NOT NULL,
    type TEXT NOT NULL,
    data TEXT NOT NULL
);
CREATE INDEX events_by_workspace ON events (workspace, id);

-- The workspaces that a connection has used, and the last event that it was told of.
CREATE TABLE readers (
    connection TEXT NOT NULL,
    workspace TEXT NOT NULL REFERENCES workspaces,
    told INTEGER NOT NULL,
    PRIMARY KEY (connection, workspace)
);

-- `workspace` is a name here, as a request can come before its workspace exists.
CREATE TABLE requests (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    root TEXT NOT NULL,
    request_id TEXT NOT NULL,
    workspace TEXT,
    connection TEXT NOT NULL,
    fingerprint TEXT NOT NULL,
    answer TEXT
);
CREATE INDEX requests_by_id ON requests (request_id);
