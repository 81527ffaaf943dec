CREATE TABLE stored.comparisons (
    comparison_id VARCHAR NOT NULL,
    base_run_id VARCHAR,
    candidate_run_id VARCHAR,
    compared_at TIMESTAMPTZ NOT NULL,
    result JSON NOT NULL
);

CREATE TABLE stored.comparison_metrics (
    comparison_id VARCHAR NOT NULL,
    metric VARCHAR NOT NULL,
    role VARCHAR NOT NULL,
    n INTEGER NOT NULL,
    coverage DOUBLE NOT NULL,
    base DOUBLE,
    candidate DOUBLE,
    difference DOUBLE,
    ci_low DOUBLE,
    ci_high DOUBLE,
    p_value DOUBLE,
    wins INTEGER NOT NULL,
    losses INTEGER NOT NULL,
    ties INTEGER NOT NULL
);

CREATE VIEW comparisons AS
SELECT comparison_id, base_run_id, candidate_run_id, compared_at,
    json_extract_string(result, '$.policy') AS policy,
    json_extract_string(result, '$.verdict') AS verdict,
    json_extract_string(result, '$.reason') AS reason,
    CAST(json_extract_string(result, '$.questions_needed') AS INTEGER) AS questions_needed,
    result
FROM stored.comparisons;

CREATE VIEW comparison_metrics AS SELECT * FROM stored.comparison_metrics;
