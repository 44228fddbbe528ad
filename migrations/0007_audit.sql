-- Each daemon's last co-signature under each version of the charter is kept, because it shows which entries
-- the log held before that daemon adopted the next version. Version 0 is for co-signatures of format 1.
ALTER TABLE cosignatures
    ADD charter_version bigint NOT NULL DEFAULT 0,
    DROP CONSTRAINT cosignatures_pkey,
    ADD PRIMARY KEY (daemon, charter_version);

-- The signatures that reached the host separately from their session's outcome: each item of a committee's
-- batch, and any signature that arrived after its session had ended. The key keeps repeated reports out of the log.
CREATE TABLE released_signatures (
    session_id       bytea NOT NULL,
    item             integer NOT NULL,
    signature_sha256 bytea NOT NULL,
    PRIMARY KEY (session_id, item, signature_sha256)
);

CREATE FUNCTION log_released_signature() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    INSERT INTO events (kind, data) SELECT 'signature.released', json_build_object(
        'session', hex(id), 'key', hex(key_id), 'requester', requester, 'request_id', request_id,
        'item', NEW.item, 'signature_sha256', hex(NEW.signature_sha256)) FROM sessions WHERE id = NEW.session_id;
    RETURN NULL;
END $$;
CREATE TRIGGER released AFTER INSERT ON released_signatures FOR EACH ROW EXECUTE FUNCTION log_released_signature();
