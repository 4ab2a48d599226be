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
