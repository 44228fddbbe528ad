-- Nothing here is secret or trusted: members check every request and record for themselves.

-- `signing` is not stored. It is a pending row that is being worked on just now.
CREATE DOMAIN work_state AS text
    CHECK (VALUE IN ('pending', 'signed', 'rejected', 'cancelled', 'expired', 'failed'));

-- Every version, so that a member that has been away can be brought up to date step by step.
CREATE TABLE charters (
    version    bigint PRIMARY KEY,
    document   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

-- Next versions of the charter that are gathering endorsements.
CREATE TABLE amendments (
    id         bytea PRIMARY KEY,
    previous   bytea NOT NULL,
    document   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE endorsements (
    amendment_id bytea NOT NULL REFERENCES amendments,
    key          bytea NOT NULL,
    signature    bytea NOT NULL,
    PRIMARY KEY (amendment_id, key)
);

-- `id` is a hash of the link's token. `passkey` is set once the link has been used.
CREATE TABLE invitations (
    id         bytea PRIMARY KEY,
    invitation text NOT NULL,
    passkey    text,
    expires_at timestamptz NOT NULL
);

-- `id` is a hash of the pairing token, and `application` is encrypted under that token.
CREATE TABLE pairings (
    id          bytea PRIMARY KEY,
    application bytea,
    expires_at  timestamptz NOT NULL
);

-- `subject` is the key that a proposal names. A ceremony that succeeds keeps its signed record.
CREATE TABLE ceremonies (
    id          bytea PRIMARY KEY,
    proposal    text NOT NULL,
    subject     bytea,
    epoch       bigint NOT NULL,
    state       work_state NOT NULL DEFAULT 'pending',
    key_id      bytea,
    record      bytea,
    certificate bytea[],
    reason      text,
    created_at  timestamptz NOT NULL DEFAULT now(),
    expires_at  timestamptz NOT NULL,
    finished_at timestamptz,
    CHECK ((state = 'signed') = (key_id IS NOT NULL))
);
CREATE INDEX key_ceremonies ON ceremonies (subject, created_at);
CREATE INDEX pending_ceremonies ON ceremonies (expires_at) WHERE state = 'pending';

-- Each key's current record. `endorsed_by` is the latest ceremony that administrators endorsed for it,
-- which a scheduled refresh is not. `daemons` are its members and its committee.
CREATE TABLE keys (
    id            bytea PRIMARY KEY,
    record_hash   bytea NOT NULL UNIQUE,
    record        bytea NOT NULL,
    epoch         bigint NOT NULL,
    policy        text NOT NULL,
    has_committee boolean NOT NULL,
    daemons       bytea[] NOT NULL,
    endorsed_by   bytea NOT NULL REFERENCES ceremonies,
    retired_by    bytea REFERENCES ceremonies,
    created_at    timestamptz NOT NULL DEFAULT now(),
    dealt_at      timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX committee_keys ON keys (created_at, id) WHERE has_committee;
CREATE INDEX refreshes ON keys (policy, dealt_at) WHERE retired_by IS NULL;
ALTER TABLE ceremonies ADD FOREIGN KEY (key_id) REFERENCES keys;

-- A committee can only suspect a member, because one of its parties could be the liar.
CREATE TABLE cheaters (
    key_id    bytea NOT NULL REFERENCES keys,
    member    bytea NOT NULL,
    is_proven boolean NOT NULL DEFAULT true,
    caught_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (key_id, member)
);

-- The daemons that have yet to confirm this epoch of a key, and to erase what is older. One that has
-- left the key stays at the epoch that removed it.
CREATE TABLE duties (
    daemon bytea NOT NULL,
    key_id bytea NOT NULL REFERENCES keys,
    epoch  bigint NOT NULL,
    PRIMARY KEY (daemon, key_id)
);

-- `id` is the SHA-256 of `request`. `key_id` has no foreign key, which would lock the key's row for
-- every signature; keys are never deleted.
--
-- A session that its key's rules made wait has a `standing`: the host's own account of it, as JSON,
-- under the charter of version `reviewed_under`. It goes to the signers from `ready_at` on, and they
-- judge it afresh.
CREATE TABLE sessions (
    id                bytea PRIMARY KEY,
    requester         text NOT NULL,
    request_id        text NOT NULL,
    key_id            bytea NOT NULL,
    request           bytea NOT NULL,
    request_signature bytea NOT NULL,
    state             work_state NOT NULL DEFAULT 'pending',
    signature         bytea,
    signers           text[] NOT NULL DEFAULT '{}',
    reason            text,
    created_at        timestamptz NOT NULL,
    expires_at        timestamptz NOT NULL,
    finished_at       timestamptz,
    ready_at          timestamptz DEFAULT 'epoch',
    standing          text,
    synopsis          text,
    awaited           text[],
    reviewed_under    bigint,
    UNIQUE (requester, request_id),
    CHECK ((state = 'signed') = (signature IS NOT NULL))
) WITH (toast_tuple_target = 8160);

-- Signatures and base64 do not repay compression.
ALTER TABLE sessions
    ALTER request SET STORAGE EXTERNAL,
    ALTER request_signature SET STORAGE EXTERNAL,
    ALTER signature SET STORAGE EXTERNAL;

-- Rows are wide, so each index holds every column that its queries filter on.
CREATE INDEX pending_sessions ON sessions (expires_at, ready_at, key_id) WHERE state = 'pending';
CREATE INDEX reviewed_sessions ON sessions (expires_at, state, reviewed_under) WHERE standing IS NOT NULL;
CREATE INDEX inboxes ON sessions USING gin (awaited) WHERE state = 'pending' AND standing IS NOT NULL;
CREATE INDEX history ON sessions (created_at, id, state, requester, key_id);

-- Each approver's latest verdict, as JSON.
CREATE TABLE approvals (
    session_id bytea NOT NULL REFERENCES sessions,
    approver   text NOT NULL,
    approval   text NOT NULL,
    created_at timestamptz NOT NULL DEFAULT now(),
    PRIMARY KEY (session_id, approver)
);

-- A cache of Intel's collateral. `platform` is a hash of the certification data in a quote.
CREATE TABLE collateral (
    platform   bytea PRIMARY KEY,
    current    text NOT NULL,
    -- What Intel has announced and will enforce later, if the service has it.
    early      text,
    fetched_at timestamptz NOT NULL
);
