CREATE TABLE stored.monitoring (run_id VARCHAR NOT NULL, cache_id VARCHAR, canary JSON);

CREATE TABLE stored.accepted_levels (
    profile VARCHAR NOT NULL,
    run_id VARCHAR NOT NULL,
    accepted_at TIMESTAMPTZ NOT NULL
);

CREATE TABLE stored.drift_checks (run_id VARCHAR NOT NULL, result JSON NOT NULL);

CREATE TABLE stored.drift_metrics (
    run_id VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    alarm BOOLEAN NOT NULL,
    baseline DOUBLE,
    recent DOUBLE,
    threshold DOUBLE,
    runs INTEGER NOT NULL
);

CREATE VIEW drift_checks AS
SELECT run_id,
    CAST(json_extract_string(result, '$.alarm') AS BOOLEAN) AS alarm,
    CAST(json_extract_string(result, '$.judge_changed') AS BOOLEAN) AS judge_changed,
    json_extract_string(result, '$.episode') AS episode,
    json_extract_string(result, '$.message') AS message,
    result
FROM stored.drift_checks;

CREATE VIEW drift_metrics AS SELECT * FROM stored.drift_metrics;
