-- A host's lease on its number. It also holds an advisory lock on that number, so that its death is seen at once.
-- `bulletin` is what it tells the others of itself. Hosts write all this again after a crash of the database.
CREATE UNLOGGED TABLE hosts (
    number     integer PRIMARY KEY,
    address    inet,
    bulletin   bytea NOT NULL,
    expires_at timestamptz NOT NULL
);

-- Which host runs the ceremonies of a key just now. `subject` is the key, or else the proposal.
CREATE UNLOGGED TABLE chairs (
    subject bytea PRIMARY KEY,
    host    integer NOT NULL REFERENCES hosts ON DELETE CASCADE
);

-- A pending session is its host's for as long as that has a lease. A signed one names the host whose enclave took part.
ALTER TABLE sessions ADD host integer NOT NULL DEFAULT 1;
ALTER TABLE quotes ADD host integer NOT NULL DEFAULT 1;
DROP INDEX pending_sessions, quotes_created_at_idx;
CREATE INDEX pending_sessions ON sessions (expires_at, ready_at, key_id, host) WHERE state = 'pending';
CREATE INDEX ON quotes (host, created_at);

-- Tells the other hosts of a change: who made it, its topic, and the id in the column that the trigger names.
-- A transaction that notifies commits alone, so none does on the way of an ordinary signature.
CREATE FUNCTION tell_hosts() RETURNS trigger LANGUAGE plpgsql AS $$ DECLARE id bytea; BEGIN
    IF TG_NARGS > 1 THEN
        EXECUTE format('SELECT $1.%I', TG_ARGV[1]) INTO id USING NEW;
    END IF;
    PERFORM pg_notify('manyseal', concat_ws(',', TG_ARGV[0], coalesce(hex(id), ''), current_setting('application_name')));
    RETURN NULL;
END $$;
CREATE TRIGGER told AFTER INSERT OR DELETE ON hosts FOR EACH ROW EXECUTE FUNCTION tell_hosts('roster');
CREATE TRIGGER told AFTER INSERT ON charters FOR EACH ROW EXECUTE FUNCTION tell_hosts('charter');
CREATE TRIGGER told AFTER INSERT OR UPDATE ON keys FOR EACH ROW EXECUTE FUNCTION tell_hosts('key', 'id');
CREATE TRIGGER told AFTER INSERT ON cheaters FOR EACH ROW EXECUTE FUNCTION tell_hosts('cheater', 'key_id');
CREATE TRIGGER told AFTER INSERT OR UPDATE ON tokens FOR EACH ROW EXECUTE FUNCTION tell_hosts('tokens');
CREATE TRIGGER told AFTER INSERT OR UPDATE ON cosignatures FOR EACH ROW EXECUTE FUNCTION tell_hosts('cosignature');
CREATE TRIGGER told AFTER INSERT ON ceremonies FOR EACH ROW EXECUTE FUNCTION tell_hosts('proposal');
CREATE TRIGGER closed AFTER UPDATE OF state ON ceremonies FOR EACH ROW EXECUTE FUNCTION tell_hosts('closed', 'id');
CREATE TRIGGER told AFTER INSERT OR UPDATE OF state, standing ON sessions FOR EACH ROW WHEN (NEW.standing IS NOT NULL)
    EXECUTE FUNCTION tell_hosts('case', 'id');
CREATE TRIGGER told AFTER INSERT ON endorsements FOR EACH ROW EXECUTE FUNCTION tell_hosts('page');
CREATE TRIGGER told AFTER UPDATE ON invitations FOR EACH ROW EXECUTE FUNCTION tell_hosts('page');
CREATE TRIGGER told AFTER DELETE ON duties FOR EACH ROW EXECUTE FUNCTION tell_hosts('page');
