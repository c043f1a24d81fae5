CREATE TABLE runs (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    tier     TEXT,
    goal     TEXT NOT NULL,
    target   TEXT NOT NULL,
    options  TEXT NOT NULL,
    plan     TEXT,
    halt     TEXT,
    hold     TEXT,
    seconds  INTEGER NOT NULL DEFAULT 0,
    started  INTEGER NOT NULL,
    finished INTEGER
);
CREATE INDEX runs_by_tier ON runs (tier);
CREATE INDEX unfinished_runs ON runs (id) WHERE finished IS NULL;

CREATE TABLE strands (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    name      TEXT NOT NULL,
    phase     TEXT NOT NULL,
    branch    TEXT NOT NULL,
    target    TEXT NOT NULL,
    path      BLOB NOT NULL,
    run       INTEGER REFERENCES runs,
    role      TEXT,
    after     TEXT NOT NULL,
    start     TEXT,
    base      TEXT,
    port      INTEGER NOT NULL,
    adopted   INTEGER NOT NULL,
    hold      TEXT,
    verdict   TEXT,
    rejection TEXT,
    shipped   TEXT,
    restack   TEXT,
    resolving TEXT,
    created   INTEGER NOT NULL
);
-- Case is ignored because names become folders and ref files.
CREATE UNIQUE INDEX live_strands ON strands (name COLLATE NOCASE) WHERE phase IN ('planned', 'open');
CREATE INDEX strands_by_name ON strands (name);
CREATE INDEX strands_by_run ON strands (run);

CREATE TABLE departures (
    strand   INTEGER PRIMARY KEY REFERENCES strands,
    stage    TEXT NOT NULL,
    time     INTEGER NOT NULL,
    keepsake TEXT NOT NULL
);
CREATE INDEX unsettled_departures ON departures (strand) WHERE stage != 'gone';

CREATE TABLE turns (
    id          INTEGER PRIMARY KEY AUTOINCREMENT,
    run         INTEGER REFERENCES runs,
    strand      INTEGER REFERENCES strands,
    purpose     TEXT NOT NULL,
    role        TEXT NOT NULL,
    agent       TEXT,
    model       TEXT,
    memo        TEXT,
    ending      TEXT,
    answer      TEXT,
    outcome     TEXT,
    input       INTEGER NOT NULL DEFAULT 0,
    output      INTEGER NOT NULL DEFAULT 0,
    cache_read  INTEGER NOT NULL DEFAULT 0,
    cache_write INTEGER NOT NULL DEFAULT 0,
    cost        REAL,
    started     INTEGER NOT NULL,
    ended       INTEGER
);
CREATE INDEX turns_by_run ON turns (run);
CREATE INDEX turns_by_strand ON turns (strand);
CREATE INDEX spend ON turns (started, run, role, agent, model, input, output, cache_read, cache_write, cost)
    WHERE agent IS NOT NULL;

CREATE TABLE quotas (
    agent         TEXT PRIMARY KEY,
    short         TEXT,
    weekly        TEXT,
    refused_until INTEGER,
    seen          INTEGER NOT NULL
) WITHOUT ROWID;

CREATE TABLE notes (
    id      INTEGER PRIMARY KEY AUTOINCREMENT,
    kind    TEXT NOT NULL,
    text    TEXT NOT NULL,
    replies TEXT NOT NULL DEFAULT '[]',
    strand  TEXT,
    run     INTEGER REFERENCES runs,
    created INTEGER NOT NULL,
    closed  INTEGER NOT NULL DEFAULT 0
);

CREATE TABLE events (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    time   INTEGER NOT NULL,
    run    INTEGER REFERENCES runs,
    strand TEXT,
    tone   TEXT NOT NULL,
    text   TEXT NOT NULL
);
CREATE INDEX events_by_run ON events (run);
CREATE INDEX events_by_strand ON events (strand);

CREATE TABLE gates (
    id     INTEGER PRIMARY KEY,
    key    TEXT NOT NULL UNIQUE,
    result TEXT NOT NULL,
    tests  TEXT
);

CREATE TABLE outlines (
    id         INTEGER PRIMARY KEY,
    key        TEXT NOT NULL UNIQUE,
    signatures TEXT NOT NULL
);

CREATE TABLE trust (
    content TEXT PRIMARY KEY
) WITHOUT ROWID;

CREATE TABLE messages (
    id        INTEGER PRIMARY KEY AUTOINCREMENT,
    strand    INTEGER NOT NULL REFERENCES strands,
    text      TEXT NOT NULL,
    delivered INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX unread_messages ON messages (strand) WHERE NOT delivered;

CREATE TABLE approvals (
    id       INTEGER PRIMARY KEY AUTOINCREMENT,
    run      INTEGER REFERENCES runs,
    strand   INTEGER REFERENCES strands,
    subject  TEXT NOT NULL,
    decision TEXT NOT NULL,
    reason   TEXT,
    asked    INTEGER NOT NULL
);
CREATE INDEX approvals_by_strand ON approvals (strand);
CREATE INDEX approvals_by_run ON approvals (run);
CREATE INDEX pending_approvals ON approvals (id) WHERE decision = 'pending';

CREATE TABLE journal (
    id     INTEGER PRIMARY KEY AUTOINCREMENT,
    stage  TEXT NOT NULL,
    intent TEXT NOT NULL,
    time   INTEGER NOT NULL
);
CREATE INDEX unfinished_entries ON journal (id) WHERE stage IN ('begun', 'decided');

CREATE TABLE landings (
    strand   INTEGER PRIMARY KEY REFERENCES strands,
    head     TEXT NOT NULL,
    "commit" TEXT NOT NULL
);

CREATE TABLE pushes (
    branch TEXT NOT NULL,
    head   TEXT NOT NULL,
    PRIMARY KEY (branch, head)
) WITHOUT ROWID;
