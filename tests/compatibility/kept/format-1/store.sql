BEGIN TRANSACTION;
CREATE TABLE cells (
    workspace TEXT NOT NULL REFERENCES workspaces,
    id TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, id)
);
INSERT INTO "cells" VALUES('1d70d2e9bbef4928b027110653be79d8','notes','{"id": "notes", "kind": "markdown", "source": "# Sales \ud83d\udcc8", "extra": {}, "position": 0, "version": 1, "state": "new", "outputs_key": null, "execution_count": null}');
INSERT INTO "cells" VALUES('1d70d2e9bbef4928b027110653be79d8','load','{"id": "load", "kind": "code", "source": "import csv\nwith open(''sales.csv'', encoding=''utf-8'') as file:\n    rows = list(csv.DictReader(file))\nprint([row[''month''] for row in rows])", "extra": {}, "position": 1, "version": 1, "state": "saved", "outputs_key": "f7c345235ca34b4497d34fb161b42c55", "execution_count": 1}');
INSERT INTO "cells" VALUES('1d70d2e9bbef4928b027110653be79d8','total','{"id": "total", "kind": "code", "source": "total = sum(int(row[''sales'']) for row in rows)\nwith open(''total.txt'', ''w'') as file:\n    print(''total'', total, file=file)\ntotal", "extra": {}, "position": 2, "version": 1, "state": "saved", "outputs_key": "89db2f22f76c441a9e5bd431bba6952f", "execution_count": 2}');
INSERT INTO "cells" VALUES('1d70d2e9bbef4928b027110653be79d8','table','{"id": "table", "kind": "code", "source": "display({''text/html'': ''<p>'' + ''wide '' * 3300 + ''end</p>''}, raw=True)", "extra": {}, "position": 3, "version": 1, "state": "saved", "outputs_key": "99f09b39da00435e8d308b5fdc73ead7", "execution_count": 3}');
INSERT INTO "cells" VALUES('1d70d2e9bbef4928b027110653be79d8','failed','{"id": "failed", "kind": "code", "source": "rows[2]", "extra": {}, "position": 4, "version": 1, "state": "saved", "outputs_key": "8c535ad682064bf7a12b5575c62291da", "execution_count": 4}');
CREATE TABLE events (
    id INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL REFERENCES workspaces,
    time REAL NOT NULL,
    actor TEXT NOT NULL,
    type TEXT NOT NULL,
    data TEXT NOT NULL
);
INSERT INTO "events" VALUES(1,'1d70d2e9bbef4928b027110653be79d8',1.79830287418675875666e+09,'agent-9b1780be','workspace.created','{"notebook": "notebooks/sales.ipynb"}');
INSERT INTO "events" VALUES(2,'1d70d2e9bbef4928b027110653be79d8',1.79830287418789529804e+09,'agent-9b1780be','run.queued','{"run": "r1", "kind": "open"}');
INSERT INTO "events" VALUES(3,'1d70d2e9bbef4928b027110653be79d8',1.79830287419161891941e+09,'agent-9b1780be','input.added','{"path": "sales.csv", "sha256": "904141a2bd09dad21f79d5d70731edf0529ffb00129c137cd6f715d9f428e3b4", "size": 31}');
INSERT INTO "events" VALUES(4,'1d70d2e9bbef4928b027110653be79d8',1.79830287482330322267e+09,'system','kernel.started','{}');
INSERT INTO "events" VALUES(5,'1d70d2e9bbef4928b027110653be79d8',1.79830287482450103765e+09,'agent-9b1780be','run.finished','{"run": "r1", "status": "ok"}');
INSERT INTO "events" VALUES(6,'1d70d2e9bbef4928b027110653be79d8',1.7983028748354814053e+09,'agent-9b1780be','cell.inserted','{"revision": 1, "cell": "notes", "version": 1, "source": "# Sales \ud83d\udcc8"}');
INSERT INTO "events" VALUES(7,'1d70d2e9bbef4928b027110653be79d8',1.79830287484183740619e+09,'agent-9b1780be','run.queued','{"run": "r2", "kind": "cells", "cells": ["load"]}');
INSERT INTO "events" VALUES(8,'1d70d2e9bbef4928b027110653be79d8',1.79830287484193372723e+09,'agent-9b1780be','cell.inserted','{"revision": 2, "cell": "load", "version": 1, "source": "import csv\nwith open(''sales.csv'', encoding=''utf-8'') as file:\n    rows = list(csv.DictReader(file))\nprint([row[''month''] for row in rows])"}');
INSERT INTO "events" VALUES(9,'1d70d2e9bbef4928b027110653be79d8',1.79830287485824871058e+09,'agent-9b1780be','run.finished','{"run": "r2", "status": "ok"}');
INSERT INTO "events" VALUES(10,'1d70d2e9bbef4928b027110653be79d8',1.7983028748665878773e+09,'agent-9b1780be','run.queued','{"run": "r3", "kind": "cells", "cells": ["total"]}');
INSERT INTO "events" VALUES(11,'1d70d2e9bbef4928b027110653be79d8',1.79830287486670088769e+09,'agent-9b1780be','cell.inserted','{"revision": 3, "cell": "total", "version": 1, "source": "total = sum(int(row[''sales'']) for row in rows)\nwith open(''total.txt'', ''w'') as file:\n    print(''total'', total, file=file)\ntotal"}');
INSERT INTO "events" VALUES(12,'1d70d2e9bbef4928b027110653be79d8',1.79830287487975525855e+09,'agent-9b1780be','run.finished','{"run": "r3", "status": "ok"}');
INSERT INTO "events" VALUES(13,'1d70d2e9bbef4928b027110653be79d8',1.79830287488772702217e+09,'agent-9b1780be','run.queued','{"run": "r4", "kind": "cells", "cells": ["table"]}');
INSERT INTO "events" VALUES(14,'1d70d2e9bbef4928b027110653be79d8',1.79830287488783431048e+09,'agent-9b1780be','cell.inserted','{"revision": 4, "cell": "table", "version": 1, "source": "display({''text/html'': ''<p>'' + ''wide '' * 3300 + ''end</p>''}, raw=True)"}');
INSERT INTO "events" VALUES(15,'1d70d2e9bbef4928b027110653be79d8',1.7983028749003221988e+09,'agent-9b1780be','run.finished','{"run": "r4", "status": "ok"}');
INSERT INTO "events" VALUES(16,'1d70d2e9bbef4928b027110653be79d8',1.79830287490914487837e+09,'agent-9b1780be','run.queued','{"run": "r5", "kind": "cells", "cells": ["failed"]}');
INSERT INTO "events" VALUES(17,'1d70d2e9bbef4928b027110653be79d8',1.7983028749092283249e+09,'agent-9b1780be','cell.inserted','{"revision": 5, "cell": "failed", "version": 1, "source": "rows[2]"}');
INSERT INTO "events" VALUES(18,'1d70d2e9bbef4928b027110653be79d8',1.79830287500579261779e+09,'agent-9b1780be','run.finished','{"run": "r5", "status": "error"}');
INSERT INTO "events" VALUES(19,'1d70d2e9bbef4928b027110653be79d8',1798302875.17035,'person','workspace.closed','{}');
INSERT INTO "events" VALUES(20,'1d70d2e9bbef4928b027110653be79d8',1.7983028751717178822e+09,'person','kernel.stopped','{"reason": "The workspace was closed"}');
CREATE TABLE executions (
    workspace TEXT NOT NULL REFERENCES workspaces,
    run INTEGER NOT NULL,
    position INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, run, position)
);
INSERT INTO "executions" VALUES('1d70d2e9bbef4928b027110653be79d8',2,0,'{"key": "f7c345235ca34b4497d34fb161b42c55", "position": 0, "label": "load", "cell": "load", "version": 1, "started": 1798302874.8438501, "time_limit": 1800, "ended": 1798302874.857703, "status": "ok", "remark": "", "failure": null, "prompt": null}');
INSERT INTO "executions" VALUES('1d70d2e9bbef4928b027110653be79d8',3,0,'{"key": "89db2f22f76c441a9e5bd431bba6952f", "position": 0, "label": "total", "cell": "total", "version": 1, "started": 1798302874.8688276, "time_limit": 1800, "ended": 1798302874.879309, "status": "ok", "remark": "", "failure": null, "prompt": null}');
INSERT INTO "executions" VALUES('1d70d2e9bbef4928b027110653be79d8',4,0,'{"key": "99f09b39da00435e8d308b5fdc73ead7", "position": 0, "label": "table", "cell": "table", "version": 1, "started": 1798302874.8897922, "time_limit": 1800, "ended": 1798302874.8999414, "status": "ok", "remark": "", "failure": null, "prompt": null}');
INSERT INTO "executions" VALUES('1d70d2e9bbef4928b027110653be79d8',5,0,'{"key": "8c535ad682064bf7a12b5575c62291da", "position": 0, "label": "failed", "cell": "failed", "version": 1, "started": 1798302874.9104407, "time_limit": 1800, "ended": 1798302875.0052793, "status": "error", "remark": "", "failure": {"frames": [["failed", 1, "rows[2]"]], "hidden": 0, "hints": []}, "prompt": null}');
CREATE TABLE file_states (
    id INTEGER PRIMARY KEY,
    workspace TEXT NOT NULL REFERENCES workspaces,
    signature TEXT NOT NULL,
    staged_name TEXT,
    body TEXT NOT NULL
);
INSERT INTO "file_states" VALUES(1,'1d70d2e9bbef4928b027110653be79d8','2597414:268:1798302874591118201','.cellwright-1d70d2e9-9068f841d882.tmp','["682bf9ff6eae6c53", {}]');
INSERT INTO "file_states" VALUES(2,'1d70d2e9bbef4928b027110653be79d8','2597415:18865:1798302875238392176','.cellwright-1d70d2e9-a7e95df44631.tmp','["682bf9ff6eae6c53", {"notes": ["89864b8e17280ac4", "52b9d9e26c6b480c", "71857576257465c7", null], "load": ["21f18d56592e0111", "52b9d9e26c6b480c", "eec371d07c455f0d", 1], "total": ["2fc4a33a60b05a0a", "52b9d9e26c6b480c", "36cd0a7ec8bf1b70", 2], "table": ["1bf50fe14bae0db8", "52b9d9e26c6b480c", "c652b5d15ca93c9f", 3], "failed": ["1171a368ad37e6a4", "52b9d9e26c6b480c", "3c9e81cb5506d876", 4]}]');
CREATE TABLE inputs (
    workspace TEXT NOT NULL REFERENCES workspaces,
    path TEXT NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, path)
);
INSERT INTO "inputs" VALUES('1d70d2e9bbef4928b027110653be79d8','"sales.csv"','{"path": "sales.csv", "source": "sales.csv", "source_signature": "2179658:31:1798302871691717786", "sha256": "904141a2bd09dad21f79d5d70731edf0529ffb00129c137cd6f715d9f428e3b4", "size": 31, "automatic": false, "copy_signature": "2564654:31:1798302874189225588"}');
CREATE TABLE notebooks (
    workspace TEXT PRIMARY KEY REFERENCES workspaces,
    revision INTEGER NOT NULL,
    next_number INTEGER NOT NULL,
    header TEXT NOT NULL
);
INSERT INTO "notebooks" VALUES('1d70d2e9bbef4928b027110653be79d8',5,1,'{"metadata": {"cellwright": {"start_folder": "."}, "kernelspec": {"display_name": "Python 3", "language": "python", "name": "python3"}, "language_info": {"name": "python"}}, "nbformat": 4, "nbformat_minor": 5}');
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
INSERT INTO "outputs" VALUES('f7c345235ca34b4497d34fb161b42c55',0,'1d70d2e9bbef4928b027110653be79d8','stdout',1798302874857264944,22,1,NULL,NULL,'{"output_type": "stream", "name": "stdout", "text": "[''J\u00e4nner'', ''\u4e8c\u6708'']\n"}');
INSERT INTO "outputs" VALUES('89db2f22f76c441a9e5bd431bba6952f',0,'1d70d2e9bbef4928b027110653be79d8','other',1798302874879015723,100,1,NULL,NULL,'{"output_type": "execute_result", "data": {"text/plain": "7"}, "metadata": {}, "execution_count": 2}');
INSERT INTO "outputs" VALUES('99f09b39da00435e8d308b5fdc73ead7',0,'1d70d2e9bbef4928b027110653be79d8','other',1798302874897759409,16584,1,NULL,'6dd079589633f25f661669538de61e07b584397918569e31fc36ef35f7ad3f56',NULL);
INSERT INTO "outputs" VALUES('8c535ad682064bf7a12b5575c62291da',0,'1d70d2e9bbef4928b027110653be79d8','other',1798302875004943380,537,1,NULL,NULL,'{"output_type": "error", "ename": "IndexError", "evalue": "list index out of range", "traceback": ["\u001b[31m---------------------------------------------------------------------------\u001b[39m", "\u001b[31mIndexError\u001b[39m                                Traceback (most recent call last)", "\u001b[36mCell\u001b[39m\u001b[36m \u001b[39m\u001b[32mIn[4]\u001b[39m\u001b[32m, line 1\u001b[39m\n\u001b[32m----> \u001b[39m\u001b[32m1\u001b[39m rows[\u001b[32m2\u001b[39m]\n", "\u001b[31mIndexError\u001b[39m: list index out of range"]}');
CREATE TABLE readers (
    connection TEXT NOT NULL,
    workspace TEXT NOT NULL REFERENCES workspaces,
    told INTEGER NOT NULL,
    PRIMARY KEY (connection, workspace)
);
INSERT INTO "readers" VALUES('9b1780be206145d38afd48e8459a1252','1d70d2e9bbef4928b027110653be79d8',5);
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
INSERT INTO "requests" VALUES(1,'local','/ROOT','load','sales','9b1780be206145d38afd48e8459a1252','c6f4927c7132741cd5eef59c9f55658165735efe0247d690c1dafad5219fe56b','{"text": "load ok\n[''J\u00e4nner'', ''\u4e8c\u6708'']\nsales, revision 2, local", "images": [], "meta": {"workspace": "sales", "revision": 2, "run": "r2", "status": "ok", "cells": [{"id": "load", "status": "ok", "cached": false}], "stale": []}, "is_error": false}');
INSERT INTO "requests" VALUES(2,'local','/ROOT','total','sales','9b1780be206145d38afd48e8459a1252','08dd0fe637ca2d154c1f86002ee0ca3caaf7586aafa13626d9682d7ae0f8d892','{"text": "total ok\n7\nsales, revision 3, local", "images": [], "meta": {"workspace": "sales", "revision": 3, "run": "r3", "status": "ok", "cells": [{"id": "total", "status": "ok", "cached": false}], "stale": []}, "is_error": false}');
INSERT INTO "requests" VALUES(3,'local','/ROOT','table','sales','9b1780be206145d38afd48e8459a1252','dcea0c09f85c006ed051c21cc9b9e88ac8cd78aeef278650777ac2b08a06de7a','{"text": "table ok\nwide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide w\n[\u2026 10.6 KB left out; read_notebook(cell=\"table\") takes offset or grep]\nde wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide wide end\nsales, revision 4, local", "images": [], "meta": {"workspace": "sales", "revision": 4, "run": "r4", "status": "ok", "cells": [{"id": "table", "status": "ok", "cached": false}], "stale": []}, "is_error": false}');
CREATE TABLE runs (
    workspace TEXT NOT NULL REFERENCES workspaces,
    number INTEGER NOT NULL,
    finished INTEGER NOT NULL,
    body TEXT NOT NULL,
    PRIMARY KEY (workspace, number)
);
INSERT INTO "runs" VALUES('1d70d2e9bbef4928b027110653be79d8',1,1,'{"number": 1, "kind": "open", "actor": "agent-9b1780be", "created": 1798302874.1877885, "first_cell": null, "planned": 0, "status": "ok", "error": null, "notes": ["Inputs: sales.csv (31 B)."], "not_run": "", "executions": []}');
INSERT INTO "runs" VALUES('1d70d2e9bbef4928b027110653be79d8',2,1,'{"number": 2, "kind": "cells", "actor": "agent-9b1780be", "created": 1798302874.8417544, "first_cell": "load", "planned": 1, "status": "ok", "error": null, "notes": [], "not_run": "", "executions": []}');
INSERT INTO "runs" VALUES('1d70d2e9bbef4928b027110653be79d8',3,1,'{"number": 3, "kind": "cells", "actor": "agent-9b1780be", "created": 1798302874.866481, "first_cell": "total", "planned": 1, "status": "ok", "error": null, "notes": [], "not_run": "", "executions": []}');
INSERT INTO "runs" VALUES('1d70d2e9bbef4928b027110653be79d8',4,1,'{"number": 4, "kind": "cells", "actor": "agent-9b1780be", "created": 1798302874.8876245, "first_cell": "table", "planned": 1, "status": "ok", "error": null, "notes": [], "not_run": "", "executions": []}');
INSERT INTO "runs" VALUES('1d70d2e9bbef4928b027110653be79d8',5,1,'{"number": 5, "kind": "cells", "actor": "agent-9b1780be", "created": 1798302874.9090579, "first_cell": "failed", "planned": 1, "status": "error", "error": null, "notes": [], "not_run": "", "executions": []}');
CREATE TABLE workspaces (
    id TEXT PRIMARY KEY,
    subject TEXT NOT NULL,
    root TEXT NOT NULL,
    name TEXT NOT NULL,
    body TEXT NOT NULL,
    UNIQUE (subject, root, name)
);
INSERT INTO "workspaces" VALUES('1d70d2e9bbef4928b027110653be79d8','local','/ROOT','sales','{"id": "1d70d2e9bbef4928b027110653be79d8", "name": "sales", "subject": "local", "tenant": "local", "task": "kept", "root": "/ROOT", "notebook_id": "4c64c940b1cf4edda362fb86cea8e3be", "notebook": "notebooks/sales.ipynb", "runtime": "local", "in_place": false, "start_folder": ".", "status": "COMPLETED", "created": 1798302874.1855476, "expires": 1798389275.170292, "ttl": 86400, "machine": {}, "kernel": null, "kernels_started": 1, "environment_hash": "61a4f2b3edf5397ea032c844e862d201882ebc0061d251f9d5bb0c31740ffdc6", "unsaved": false, "inputs_missing": false, "one_shot": false}');
CREATE INDEX outputs_by_workspace ON outputs (workspace, display_id);
CREATE INDEX events_by_workspace ON events (workspace, id);
CREATE INDEX requests_by_id ON requests (request_id);
COMMIT;
PRAGMA user_version = 1;
