CREATE TABLE stored.notices (
    notice_id VARCHAR NOT NULL,
    profile VARCHAR NOT NULL,
    topic VARCHAR NOT NULL,
    episode VARCHAR NOT NULL,
    raised_at TIMESTAMPTZ NOT NULL,
    standing BOOLEAN NOT NULL,
    pending VARCHAR[] NOT NULL,
    notice JSON NOT NULL
);

CREATE VIEW notices AS
SELECT notice_id, profile, raised_at,
    json_extract_string(notice, '$.state') AS state,
    json_extract_string(notice, '$.message') AS message,
    json_extract_string(notice, '$.run_id') AS run_id,
    standing, len(pending) = 0 AS delivered
FROM stored.notices;
