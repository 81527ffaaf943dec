-- Tables live in the schema `stored` and are internal. The views in `main` are what users query.
CREATE SCHEMA stored;

CREATE TABLE stored.migrations (number INTEGER NOT NULL, applied_at TIMESTAMPTZ NOT NULL);
CREATE TABLE stored.loaded_files (name VARCHAR NOT NULL);

CREATE TABLE stored.runs (
    run_id VARCHAR NOT NULL,
    kind VARCHAR NOT NULL,
    profile VARCHAR NOT NULL,
    label VARCHAR,
    status VARCHAR NOT NULL,
    reason VARCHAR,
    monitored BOOLEAN NOT NULL,
    index_version VARCHAR,
    started_at TIMESTAMPTZ NOT NULL,
    finished_at TIMESTAMPTZ,
    provenance JSON NOT NULL,
    summary JSON
);

CREATE TABLE stored.metrics (
    run_id VARCHAR NOT NULL,
    category VARCHAR,
    metric VARCHAR NOT NULL,
    mean DOUBLE,
    ci_low DOUBLE,
    ci_high DOUBLE,
    scored INTEGER NOT NULL,
    not_applicable INTEGER NOT NULL,
    failed INTEGER NOT NULL
);

CREATE TABLE stored.answers (
    run_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    case_id VARCHAR NOT NULL,
    repeat INTEGER NOT NULL,
    user_input VARCHAR NOT NULL,
    "references" VARCHAR[] NOT NULL,
    expected_ids VARCHAR[] NOT NULL,
    category VARCHAR,
    "group" VARCHAR,
    history JSON NOT NULL,
    answerable BOOLEAN NOT NULL,
    labels JSON NOT NULL,
    thresholds JSON NOT NULL,
    extra JSON NOT NULL,
    response VARCHAR NOT NULL,
    retrieved_contexts VARCHAR[],
    retrieved_ids VARCHAR[],
    rephrased_query VARCHAR,
    error VARCHAR,
    model VARCHAR,
    started_at DOUBLE,
    latency DOUBLE,
    first_token DOUBLE,
    prompt_tokens BIGINT,
    completion_tokens BIGINT,
    declined BOOLEAN,
    diagnosis VARCHAR NOT NULL,
    trace_id VARCHAR
);

CREATE TABLE stored.scores (
    run_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    ordinal INTEGER NOT NULL,
    metric VARCHAR NOT NULL,
    status VARCHAR NOT NULL,
    value DOUBLE,
    reason VARCHAR,
    details JSON NOT NULL
);

CREATE TABLE stored.verdicts (
    run_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    ordinal INTEGER NOT NULL,
    checked VARCHAR NOT NULL,
    claim VARCHAR NOT NULL,
    verdict VARCHAR NOT NULL,
    reason VARCHAR NOT NULL,
    sources INTEGER[] NOT NULL
);

CREATE TABLE stored.calls (
    run_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    ordinal INTEGER NOT NULL,
    primitive VARCHAR NOT NULL,
    model VARCHAR NOT NULL,
    started_at DOUBLE NOT NULL,
    ended_at DOUBLE NOT NULL,
    prompt_tokens BIGINT,
    completion_tokens BIGINT,
    cost DOUBLE,
    metric VARCHAR
);

CREATE TABLE stored.baselines (profile VARCHAR NOT NULL, run_id VARCHAR NOT NULL, pinned_at TIMESTAMPTZ NOT NULL);

CREATE VIEW runs AS
SELECT run_id, kind, profile, label, status, reason, monitored, index_version, started_at, finished_at,
    CAST(json_extract_string(summary, '$.row_count') AS INTEGER) AS row_count,
    CAST(json_extract_string(summary, '$.coverage') AS DOUBLE) AS coverage,
    CAST(json_extract_string(summary, '$.latency.p50') AS DOUBLE) AS latency_p50,
    CAST(json_extract_string(summary, '$.latency.p95') AS DOUBLE) AS latency_p95,
    json_extract_string(provenance, '$.dataset_hash') AS dataset_hash,
    json_extract_string(provenance, '$.git_commit') AS git_commit,
    provenance
FROM stored.runs;

CREATE VIEW metrics AS
SELECT run_id, metric, mean, ci_low, ci_high, scored, not_applicable, failed FROM stored.metrics WHERE category IS NULL;

CREATE VIEW category_metrics AS
SELECT run_id, category, metric, mean, ci_low, ci_high, scored, not_applicable, failed
FROM stored.metrics WHERE category IS NOT NULL;

CREATE VIEW answers AS
SELECT run_id, position, case_id, repeat, user_input, "references" AS reference_answers, expected_ids, category,
    "group" AS case_group, history, answerable, labels, extra, response, retrieved_contexts, retrieved_ids,
    rephrased_query, error, model, to_timestamp(started_at) AS started_at, latency, first_token, prompt_tokens,
    completion_tokens, declined, diagnosis, trace_id
FROM stored.answers;

CREATE VIEW scores AS
SELECT run_id, position, a.case_id, a.repeat, a.category, s.metric, s.status, s.value, s.reason, s.details
FROM stored.scores AS s JOIN stored.answers AS a USING (run_id, position);

CREATE VIEW verdicts AS
SELECT run_id, position, a.case_id, a.repeat, v.checked, v.claim, v.verdict, v.reason, v.sources
FROM stored.verdicts AS v JOIN stored.answers AS a USING (run_id, position);

CREATE VIEW usage AS
SELECT run_id, primitive, model, count(*) AS calls, sum(prompt_tokens) AS prompt_tokens,
    sum(completion_tokens) AS completion_tokens, sum(cost) AS cost
FROM stored.calls GROUP BY run_id, primitive, model;

CREATE VIEW baselines AS SELECT profile, run_id, pinned_at FROM stored.baselines;
