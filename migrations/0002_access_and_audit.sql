-- `terms` is its grant, as JSON. `hash` is that of the secret.
CREATE TABLE tokens (
    name       text PRIMARY KEY,
    hash       bytea NOT NULL UNIQUE,
    terms      text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    revoked_at timestamptz
);

-- Each filter of a listing walks an index of its own, so that a rare value is found at once. A requester's
-- id comes first, so that it can be looked up alone.
ALTER TABLE sessions DROP CONSTRAINT sessions_requester_request_id_key, ADD UNIQUE (request_id, requester);
CREATE INDEX requester_history ON sessions (requester, created_at, id, key_id);
CREATE INDEX key_history ON sessions (key_id, created_at, id);
CREATE INDEX unusual_history ON sessions (state, created_at, id) WHERE state <> 'signed' AND state <> 'pending';

-- For receipts: a quote of each enclave that has served, renewed daily. `quoted` is JSON.
CREATE TABLE quotes (
    created_at timestamptz NOT NULL DEFAULT now(),
    mrenclave  bytea NOT NULL,
    quoted     text NOT NULL
);
CREATE INDEX ON quotes (created_at);

ALTER TABLE charters ADD hash bytea;
CREATE INDEX latest_keys ON keys (dealt_at) WHERE retired_by IS NULL;

-- The outbox. Triggers fill it, so an event is stored if and only if its change is. A host moves each to
-- `log` and `deliveries` in one transaction.
CREATE TABLE events (
    serial bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    kind   text NOT NULL,
    at     timestamptz NOT NULL DEFAULT now(),
    data   json NOT NULL
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 10000);

-- `entry` is the Merkle tree's leaf. `hashes` are its own, and then those of the subtrees that it completes.
-- `signed` is the session whose signature it records.
CREATE TABLE log (
    index     bigint PRIMARY KEY,
    kind      text NOT NULL,
    requester text,
    signed    bytea,
    entry     text NOT NULL,
    hashes    bytea NOT NULL
);
CREATE INDEX signatures ON log (signed) WHERE signed IS NOT NULL;

-- Each daemon's latest, as JSON.
CREATE TABLE cosignatures (
    daemon      bytea PRIMARY KEY,
    cosignature text NOT NULL
);

-- `at` is when a pending one is due or its lease ends, and otherwise when it ended.
CREATE TABLE deliveries (
    webhook     text NOT NULL,
    index       bigint NOT NULL,
    state       text NOT NULL DEFAULT 'pending' CHECK (state IN ('pending', 'delivered', 'failed')),
    attempts    integer NOT NULL DEFAULT 0,
    last_result text,
    at          timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (webhook, index)
);
CREATE INDEX due_deliveries ON deliveries (webhook, state, at);

CREATE FUNCTION hex(bytea) RETURNS text IMMUTABLE LANGUAGE sql AS $$ SELECT encode($1, 'hex') $$;

CREATE FUNCTION note_session() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO events (kind, data) VALUES (
        'session.' || CASE NEW.state WHEN 'pending' THEN 'requested' ELSE NEW.state END,
        json_build_object(
            'session', hex(NEW.id), 'key', hex(NEW.key_id), 'requester', NEW.requester, 'request_id', NEW.request_id,
            'requested_at', NEW.created_at, 'expires_at', NEW.expires_at, 'reason', NEW.reason,
            'signers', nullif(NEW.signers, '{}'), 'signature_sha256', hex(sha256(NEW.signature))));
    RETURN NULL;
END $$;
CREATE TRIGGER opened AFTER INSERT ON sessions FOR EACH ROW EXECUTE FUNCTION note_session();
CREATE TRIGGER ended AFTER UPDATE OF state ON sessions FOR EACH ROW WHEN (OLD.state <> NEW.state) EXECUTE FUNCTION note_session();

-- PostgreSQL cannot parse every JSON text, such as one with a NUL in its reason.
CREATE FUNCTION note_verdict() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO events (kind, data) SELECT 'session.verdict', json_build_object(
        'session', hex(id), 'key', hex(key_id), 'requester', requester, 'request_id', request_id,
        'approver', NEW.approver, 'verdict', substring(NEW.approval FROM '"verdict":"(\w+)"'),
        'approval_sha256', hex(sha256(convert_to(NEW.approval, 'UTF8')))) FROM sessions WHERE id = NEW.session_id;
    RETURN NULL;
END $$;
CREATE TRIGGER given AFTER INSERT OR UPDATE ON approvals FOR EACH ROW EXECUTE FUNCTION note_verdict();

CREATE FUNCTION note_ceremony() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO events (kind, data) VALUES (
        'ceremony.' || CASE NEW.state WHEN 'pending' THEN 'proposed' WHEN 'signed' THEN 'completed' ELSE NEW.state END,
        json_build_object('ceremony', hex(NEW.id), 'key', hex(NEW.subject), 'epoch', NEW.epoch, 'reason', NEW.reason,
            'record_sha256', hex(sha256(NEW.record))));
    RETURN NULL;
END $$;
CREATE TRIGGER opened AFTER INSERT ON ceremonies FOR EACH ROW EXECUTE FUNCTION note_ceremony();
CREATE TRIGGER ended AFTER UPDATE OF state ON ceremonies FOR EACH ROW WHEN (OLD.state <> NEW.state) EXECUTE FUNCTION note_ceremony();

CREATE FUNCTION note_other() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE data json; BEGIN
    CASE TG_TABLE_NAME
        WHEN 'charters' THEN data = json_build_object('charter', hex(NEW.hash), 'version', NEW.version);
        WHEN 'keys' THEN data = json_build_object('key', hex(NEW.id), 'ceremony', hex(NEW.retired_by));
        WHEN 'cheaters' THEN data = json_build_object('key', hex(NEW.key_id), 'member', hex(NEW.member), 'proven', NEW.is_proven);
        WHEN 'quotes' THEN data = json_build_object('mrenclave', hex(NEW.mrenclave));
        WHEN 'tokens' THEN data = NEW.terms::json;
    END CASE;
    INSERT INTO events (kind, data) VALUES (TG_ARGV[0], data);
    RETURN NULL;
END $$;
CREATE TRIGGER noted AFTER INSERT ON charters FOR EACH ROW EXECUTE FUNCTION note_other('charter.adopted');
CREATE TRIGGER noted AFTER UPDATE OF retired_by ON keys FOR EACH ROW WHEN (NEW.retired_by IS NOT NULL) EXECUTE FUNCTION note_other('key.retired');
CREATE TRIGGER noted AFTER INSERT ON cheaters FOR EACH ROW EXECUTE FUNCTION note_other('member.accused');
CREATE TRIGGER noted AFTER INSERT ON quotes FOR EACH ROW EXECUTE FUNCTION note_other('enclave.attested');
CREATE TRIGGER noted AFTER INSERT ON tokens FOR EACH ROW EXECUTE FUNCTION note_other('token.created');
CREATE TRIGGER revoked AFTER UPDATE OF revoked_at ON tokens FOR EACH ROW WHEN (OLD.revoked_at IS NULL) EXECUTE FUNCTION note_other('token.revoked');
