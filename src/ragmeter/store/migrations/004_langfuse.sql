CREATE TABLE stored.deliveries (
    run_id VARCHAR NOT NULL,
    base_url VARCHAR NOT NULL,
    project_id VARCHAR,
    finished BOOLEAN NOT NULL,
    pending_traces INTEGER NOT NULL,
    refused INTEGER NOT NULL,
    reason VARCHAR,
    tried_at TIMESTAMPTZ NOT NULL
);

-- The spans and scores of a run that have left, by what became of them. One that is not here is still to be sent.
CREATE TABLE stored.outbox (
    run_id VARCHAR NOT NULL,
    state VARCHAR NOT NULL,
    since DOUBLE NOT NULL,
    ids VARCHAR[] NOT NULL
);

CREATE VIEW deliveries AS SELECT * FROM stored.deliveries;

CREATE VIEW traces AS
SELECT run_id, a.position, a.case_id, a.repeat, a.trace_id,
    json_extract_string(r.provenance, '$.traces_url') || '/' || a.trace_id AS url
FROM stored.answers AS a JOIN stored.runs AS r USING (run_id)
WHERE url IS NOT NULL;
