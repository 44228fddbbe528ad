-- Each daemon's latest signed acknowledgement of a change, as JSON. `subject` is the hash of a charter, a key
-- record or a request. The retirement of a record replaces the acknowledgement of its erasure.
CREATE TABLE acknowledgements (
    subject         bytea NOT NULL,
    daemon          bytea NOT NULL,
    acknowledgement text NOT NULL,
    PRIMARY KEY (subject, daemon)
);
CREATE TRIGGER told AFTER INSERT OR UPDATE ON acknowledgements FOR EACH ROW EXECUTE FUNCTION tell_hosts('case', 'subject');

-- For each approver who may veto, the latest no-veto statement of their daemon, as JSON.
CREATE TABLE no_vetoes (
    session_id bytea NOT NULL REFERENCES sessions,
    approver   text NOT NULL,
    statement  text NOT NULL,
    PRIMARY KEY (session_id, approver)
);

-- Erasures that are already complete have no acknowledgements, so their daemons are asked again.
INSERT INTO duties
    SELECT DISTINCT unnest(daemons), id, epoch FROM keys WHERE epoch > 1 AND retired_by IS NULL
    ON CONFLICT DO NOTHING;
