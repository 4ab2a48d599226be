-- A dump of a store that the last version without a registry wrote. Only the root's path and the
-- list of installed packages were shortened. Never bring it up to date.
BEGIN TRANSACTION;
CREATE TABLE approvals (
    id TEXT PRIMARY KEY,
    fingerprint TEXT NOT NULL,
    state TEXT NOT NULL,
    body TEXT NOT NULL
);
INSERT INTO "approvals" VALUES('a499ed11e','7ba9390380a998dd647a593d5f7445d906d50fcab073e886f6306746ec8f32ba','pending','{"id": "a499ed11e", "fingerprint": "7ba9390380a998dd647a593d5f7445d906d50fcab073e886f6306746ec8f32ba", "workspace": "e23dec80fcb34e07ba0bcd7fc186e195", "actor": "agent-eafaf767", "kind": "capability", "summary": "shell.execute: ls", "details": {"capability": "shell.execute", "command": "ls"}, "created": 1798268509.96036, "state": "pending", "answer": null}');
CREATE TABLE cells (
    workspace TEXT NOT NULL REFERENCES workspaces,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, id)
);
INSERT INTO "cells" VALUES('e23dec80fcb34e07ba0bcd7fc186e195','write','{"id": "write", "kind": "code", "source": "both = open(''hr/pay.csv'').read() + open(''rates.csv'').read()\nprint(open(''out.txt'', ''w'').write(both), ''written'')", "extra": {}, "position": 0, "version": 1, "state": "saved", "outputs_key": "918bfe09631f413c87b86e79487a9d70", "execution_count": 1}');
CREATE TABLE chosen_accounts (
    connection TEXT PRIMARY KEY,
    account TEXT NOT NULL
);
CREATE TABLE "events" (
    id INTEGER PRIMARY KEY,
    workspace TEXT REFERENCES workspaces,
    time REAL NOT NULL,
    actor TEXT NOT NULL,
    type TEXT NOT NULL,
    data TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850683989858631e+09,'agent-eafaf767','workspace.created','{"notebook": "notebooks/old.ipynb"}');
INSERT INTO "events" VALUES(2,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850684655880924e+09,'agent-eafaf767','policy.allowed','{"what": "artifact.import: hr/pay.csv", "rule": "capabilities[4]", "policy": "/ROOT/policy-0.yaml", "subject": "local"}');
INSERT INTO "events" VALUES(3,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850684694147112e+09,'agent-eafaf767','run.queued','{"run": "r1", "kind": "open"}');
INSERT INTO "events" VALUES(4,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850780970287323e+09,'agent-eafaf767','input.added','{"path": "hr/pay.csv", "sha256": "f2d1b099471007c5b66a14b0f67dc154a0870648b1da5396de1ee02d30a15e2f", "size": 6}');
INSERT INTO "events" VALUES(5,'e23dec80fcb34e07ba0bcd7fc186e195',1798268509.81115,'system','kernel.started','{}');
INSERT INTO "events" VALUES(6,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850981735396383e+09,'agent-eafaf767','run.finished','{"run": "r1", "status": "ok"}');
INSERT INTO "events" VALUES(7,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850985741448405e+09,'agent-eafaf767','policy.allowed','{"what": "cell.execute: write", "rule": "capabilities[3]", "policy": "/ROOT/policy-0.yaml", "subject": "local"}');
INSERT INTO "events" VALUES(8,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850985746574404e+09,'agent-eafaf767','policy.allowed','{"what": "notebook.edit: write", "rule": "capabilities[2]", "policy": "/ROOT/policy-0.yaml", "subject": "local"}');
INSERT INTO "events" VALUES(9,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850985778474807e+09,'agent-eafaf767','run.queued','{"run": "r2", "kind": "cells", "cells": ["write"]}');
INSERT INTO "events" VALUES(10,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850985787391667e+09,'agent-eafaf767','cell.inserted','{"revision": 1, "cell": "write", "version": 1, "source": "both = open(''hr/pay.csv'').read() + open(''rates.csv'').read()\nprint(open(''out.txt'', ''w'').write(both), ''written'')"}');
INSERT INTO "events" VALUES(11,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850987901663784e+09,'agent-eafaf767','input.added','{"path": "rates.csv", "sha256": "603bac370c656f25c7d19bf47a82be5dc8ee0a45d8d9eb044e29c5fa7ab4b653", "size": 7}');
INSERT INTO "events" VALUES(12,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850991628170014e+09,'agent-eafaf767','run.finished','{"run": "r2", "status": "ok"}');
INSERT INTO "events" VALUES(13,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826850996046233178e+09,'agent-eafaf767','approval.requested','{"id": "a499ed11e", "kind": "capability", "summary": "shell.execute: ls"}');
INSERT INTO "events" VALUES(14,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826851097136497493e+09,'person','workspace.closed','{}');
INSERT INTO "events" VALUES(15,'e23dec80fcb34e07ba0bcd7fc186e195',1.79826851098131918903e+09,'person','kernel.stopped','{"reason": "The workspace was closed"}');
CREATE TABLE executions (
    workspace TEXT NOT NULL REFERENCES workspaces,
    run INTEGER NOT NULL,
    position INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, run, position)
);
INSERT INTO "executions" VALUES('e23dec80fcb34e07ba0bcd7fc186e195',2,0,'{"key": "918bfe09631f413c87b86e79487a9d70", "position": 0, "label": "write", "cell": "write", "version": 1, "started": 1798268509.880741, "time_limit": 1800, "ended": 1798268509.9159513, "status": "ok", "remark": "", "failure": null, "prompt": null}');
CREATE TABLE file_states (
    id INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL REFERENCES workspaces,
    signature TEXT NOT NULL,
    staged_name TEXT,
    body TEXT NOT NULL
);
INSERT INTO "file_states" VALUES(1,'e23dec80fcb34e07ba0bcd7fc186e195','3342404:268:1798268507258960671','.cellwright-e23dec80-41c1bddc243b.tmp','["682bf9ff6eae6c53", {}]');
INSERT INTO "file_states" VALUES(2,'e23dec80fcb34e07ba0bcd7fc186e195','3342405:637:1798268510278960540','.cellwright-e23dec80-325215b8816c.tmp','["682bf9ff6eae6c53", {"write": ["e9ccec691f1fde2c", "52b9d9e26c6b480c", "22516226ebb99cd5", 1]}]');
CREATE TABLE inputs (
    workspace TEXT NOT NULL REFERENCES workspaces,
    path TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
);
INSERT INTO "inputs" VALUES('e23dec80fcb34e07ba0bcd7fc186e195','"hr/pay.csv"','{"path": "hr/pay.csv", "source": "hr/pay.csv", "source_signature": "2581202:6:1798268496771673331", "sha256": "f2d1b099471007c5b66a14b0f67dc154a0870648b1da5396de1ee02d30a15e2f", "size": 6, "automatic": false, "copy_signature": "3121808:6:1798268507786960648"}');
INSERT INTO "inputs" VALUES('e23dec80fcb34e07ba0bcd7fc186e195','"rates.csv"','{"path": "rates.csv", "source": "rates.csv", "source_signature": "2572905:7:1798268496771868112", "sha256": "603bac370c656f25c7d19bf47a82be5dc8ee0a45d8d9eb044e29c5fa7ab4b653", "size": 7, "automatic": true, "copy_signature": "3113684:7:1798268509874960557"}');
CREATE TABLE notebooks (
    workspace TEXT PRIMARY KEY REFERENCES workspaces,
    revision INTEGER NOT NULL,
    next_number INTEGER NOT NULL,
    header TEXT NOT NULL
);
INSERT INTO "notebooks" VALUES('e23dec80fcb34e07ba0bcd7fc186e195',1,1,'{"metadata": {"cellwright": {"start_folder": "."}, "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}, "language_info": {"name": "python"}}, "nbformat": 4, "nbformat_minor": 5}');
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
INSERT INTO "outputs" VALUES('918bfe09631f413c87b86e79487a9d70',0,'e23dec80fcb34e07ba0bcd7fc186e195','stdout',1798268509915554200,11,1,NULL,NULL,'{"output_type": "stream", "name": "stdout", "text": "13 written\n"}');
CREATE TABLE readers (
    connection TEXT NOT NULL,
    workspace TEXT NOT NULL REFERENCES workspaces,
    told INTEGER NOT NULL,
    PRIMARY KEY (connection, workspace)
);
INSERT INTO "readers" VALUES('eafaf767a6f94f08be61df701b1275ba','e23dec80fcb34e07ba0bcd7fc186e195',6);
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
INSERT INTO "requests" VALUES(1,'local','/ROOT','once','old','eafaf767a6f94f08be61df701b1275ba','e58552358d0a57b6deb382a8b09c588fb4ed9accb433308769913b180e8d20eb','{"text": "Taken in from the root, as the code names it: rates.csv (7 B).\nwrite ok\n13 written\nold, revision 1, local", "images": [], "meta": {"workspace": "old", "revision": 1, "run": "r2", "status": "ok", "cells": [{"id": "write", "status": "ok", "cached": false}], "stale": []}, "is_error": false}');
CREATE TABLE runs (
    workspace TEXT NOT NULL REFERENCES workspaces,
    number INTEGER NOT NULL,
    finished INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, number)
);
INSERT INTO "runs" VALUES('e23dec80fcb34e07ba0bcd7fc186e195',1,1,'{"number": 1, "kind": "open", "actor": "agent-eafaf767", "created": 1798268506.846783, "first_cell": null, "planned": 0, "status": "ok", "error": null, "notes": ["Inputs: hr/pay.csv (6 B)."], "not_run": "", "executions": []}');
INSERT INTO "runs" VALUES('e23dec80fcb34e07ba0bcd7fc186e195',2,1,'{"number": 2, "kind": "cells", "actor": "agent-eafaf767", "created": 1798268509.8577294, "first_cell": "write", "planned": 1, "status": "ok", "error": null, "notes": ["Taken in from the root, as the code names it: rates.csv (7 B)."], "not_run": "", "executions": []}');
CREATE TABLE spending (
    payer TEXT NOT NULL,
    workspace TEXT NOT NULL,
    meter TEXT NOT NULL,
    minute INTEGER NOT NULL,
    amount REAL NOT NULL,
    PRIMARY KEY (payer, meter, minute, workspace)
);
INSERT INTO "spending" VALUES('local under /ROOT/policy-0.yaml','e23dec80fcb34e07ba0bcd7fc186e195','max_runtime',29971141,3.545665740966796875e-02);
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL,
    root TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (subject, root, name)
);
INSERT INTO "workspaces" VALUES('e23dec80fcb34e07ba0bcd7fc186e195','local','/ROOT','old','{"id": "e23dec80fcb34e07ba0bcd7fc186e195", "name": "old", "subject": "local", "tenant": "local", "task": null, "root": "/ROOT", "notebook_id": "9cfbadfd787a4de29dfeb71435c63cdd", "notebook": "notebooks/old.ipynb", "runtime": "local", "in_place": false, "start_folder": ".", "status": "COMPLETED", "created": 1798268506.8299234, "expires": 1798354910.9712873, "ttl": 86400, "machine": {"policy": "/ROOT/policy-0.yaml"}, "kernel": null, "kernels_started": 1, "environment_hash": "94d16c2f272f1ef864532e1c780eccf023200c954b82b37793fedf9ff650ceb8", "unsaved": false, "inputs_missing": false, "one_shot": false, "account": null, "holds_machine": false, "spare_machines": [], "files_away": false, "packages": {"environment": "{\"python\":\"3.11.7\",\"base\":[\"ipykernel==7.4.0\"]}"}, "confinement": {"sandbox": true, "open_network": false, "memory_bytes": null, "file_bytes": null}, "shortfalls": [], "metering": {"payer": "local under /ROOT/policy-0.yaml", "budget": {"max_runtime": 3600.0, "on_exceeded": "PAUSE", "grace": 300, "rates": {}, "per_subject": {"period": 86400}}, "execution": {"expensive_after": 60}, "warned": [], "until": 1798268509.9516742, "kernel_cpu": 0.54}}');
CREATE INDEX outputs_by_workspace ON outputs (workspace, display_id);
CREATE INDEX requests_by_id ON requests (request_id);
CREATE INDEX events_by_workspace ON events (workspace, id);
CREATE INDEX approvals_by_fingerprint ON approvals (fingerprint);
CREATE INDEX approvals_by_state ON approvals (state);
CREATE INDEX spending_by_workspace ON spending (workspace, meter);
COMMIT;
PRAGMA user_version = 3;
