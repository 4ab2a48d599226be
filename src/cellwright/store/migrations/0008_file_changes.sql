-- What runs have done to projects' files. The kept bytes are in `versions/`, under the name `kept`.

CREATE TABLE file_changes (
    id INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL,
    run INTEGER NOT NULL,
    root TEXT NOT NULL,
    path TEXT NOT NULL,
    kept TEXT,
    bytes INTEGER NOT NULL,
    is_original INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX file_changes_by_run ON file_changes (workspace, run);
CREATE INDEX file_changes_by_path ON file_changes (root, path);
CREATE INDEX file_changes_by_kept ON file_changes (kept) WHERE kept IS NOT NULL;

-- Outputs that a cell once had. `notebook` is an absolute path, as they outlive their workspace.
CREATE TABLE replaced_outputs (
    id INTEGER PRIMARY KEY,
    subject TEXT NOT NULL,
    notebook BLOB NOT NULL,
    cell TEXT NOT NULL,
    workspace TEXT NOT NULL,
    key TEXT NOT NULL UNIQUE,
    is_error INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX replaced_outputs_by_cell ON replaced_outputs (subject, notebook, cell);

-- A cache entry's `circle` is its `trust_scope`.
UPDATE cache
SET body = json_remove(json_set(body, '$.trust_scope', json_extract(body, '$.circle')), '$.circle');

-- The base for merging a script that jupytext pairs with a notebook. `path` and `body` are JSON.
CREATE TABLE script_states (
    workspace TEXT NOT NULL REFERENCES workspaces,
    path TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
);

-- What tells each root's folder from every other, so that it is known again after a rename.
CREATE TABLE roots (
    path BLOB PRIMARY KEY,
    identity TEXT NOT NULL
);

-- A long list of inputs, which the lineages of many artifacts name by its digest. `uris` is JSON.
CREATE TABLE input_lists (
    digest TEXT PRIMARY KEY,
    uris TEXT NOT NULL
);
