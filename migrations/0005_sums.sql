-- Private sums. Nothing here is secret or trusted: posts are signed, and whatever is private in them is encrypted.
CREATE TABLE cohorts (
    id           bytea PRIMARY KEY,
    name         text NOT NULL,
    protocol     text NOT NULL,
    contributors integer NOT NULL,
    minimum      integer NOT NULL,
    length       integer NOT NULL,
    document     text NOT NULL,
    created_at   timestamptz NOT NULL DEFAULT now()
);

-- An open round lives in the memory of its `host`. `step` ends at `closes_at`.
CREATE TABLE rounds (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    cohort    bytea NOT NULL REFERENCES cohorts,
    number    integer NOT NULL,
    host      integer NOT NULL,
    state     text NOT NULL DEFAULT 'open' CHECK (state IN ('open', 'summed', 'failed')),
    step      text NOT NULL,
    nodes     text[] NOT NULL,
    -- How many had taken the step when the round ended.
    posted    integer,
    total     bytea,
    reason    text,
    opened_at timestamptz NOT NULL DEFAULT now(),
    closes_at timestamptz NOT NULL,
    UNIQUE (cohort, number),
    CHECK ((state = 'summed') = (total IS NOT NULL))
);
CREATE INDEX open_rounds ON rounds (id) WHERE state = 'open';

-- Only the proof outlasts its round. `sender` is a seat, or counts the nodes' posts.
CREATE TABLE posts (
    round  bigint NOT NULL REFERENCES rounds ON DELETE CASCADE,
    step   text NOT NULL,
    sender integer NOT NULL,
    serial bigint GENERATED ALWAYS AS IDENTITY,
    note   bytea NOT NULL,
    bulk   bytea NOT NULL,
    PRIMARY KEY (round, step, sender)
);
CREATE INDEX arrivals ON posts (round, serial);

-- Uncompressed, so that a slice is read without the rest.
ALTER TABLE rounds ALTER total SET STORAGE EXTERNAL;
ALTER TABLE posts ALTER note SET STORAGE EXTERNAL, ALTER bulk SET STORAGE EXTERNAL;

CREATE FUNCTION note_sum() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
    IF TG_TABLE_NAME = 'cohorts' THEN
        INSERT INTO events (kind, data) VALUES ('cohort.created', json_build_object('cohort', hex(NEW.id), 'name', NEW.name));
    ELSE
        INSERT INTO events (kind, data) VALUES (
            'round.' || CASE NEW.state WHEN 'open' THEN 'opened' ELSE NEW.state END,
            json_build_object('cohort', hex(NEW.cohort), 'round', NEW.number, 'reason', NEW.reason,
                'total_sha256', hex(sha256(NEW.total))));
    END IF;
    RETURN NULL;
END $$;
CREATE TRIGGER noted AFTER INSERT ON cohorts FOR EACH ROW EXECUTE FUNCTION note_sum();
CREATE TRIGGER noted AFTER INSERT OR UPDATE OF state ON rounds FOR EACH ROW EXECUTE FUNCTION note_sum();
CREATE TRIGGER told AFTER INSERT OR UPDATE ON rounds FOR EACH ROW EXECUTE FUNCTION tell_hosts('page');
