CREATE TABLE stored.labels (
    run_id VARCHAR NOT NULL,
    position INTEGER NOT NULL,
    metric VARCHAR NOT NULL,
    labeller VARCHAR NOT NULL,
    verdict VARCHAR NOT NULL,
    labelled_at TIMESTAMPTZ NOT NULL
);

CREATE TABLE stored.calibrations (
    judge_key VARCHAR NOT NULL,
    judge JSON NOT NULL,
    metric VARCHAR NOT NULL,
    metric_version VARCHAR NOT NULL,
    labeller VARCHAR NOT NULL,
    source VARCHAR NOT NULL,
    calibrated_at TIMESTAMPTZ NOT NULL,
    pass_mark DOUBLE NOT NULL,
    labels INTEGER NOT NULL,
    agreement DOUBLE NOT NULL,
    ci DOUBLE[] NOT NULL,
    kappa DOUBLE,
    standing VARCHAR NOT NULL
);

CREATE VIEW labels AS
SELECT run_id, position, a.case_id, a.repeat, l.metric, l.labeller, l.verdict, l.labelled_at
FROM stored.labels AS l JOIN stored.answers AS a USING (run_id, position);

CREATE VIEW calibrations AS
SELECT calibrated_at, judge, metric, metric_version, labeller, source, pass_mark, labels, agreement,
    ci[1] AS ci_low, ci[2] AS ci_high, kappa, standing
FROM stored.calibrations;
