//! The identifiers that exist only inside the protocols.

use manyseal_identity::define_identifier;

define_identifier! {
    /// Identifies a protocol instance, which is a request or an enrolment at a committee: the hash of
    /// all the parameters that its contributors must agree on.
    InstanceId
}

define_identifier! {
    /// Identifies a session of a committee's three parties: the hash of the leader's nonce and the
    /// committee.
    MpcSessionId
}

define_identifier! {
    /// Identifies a P1 signing set: the hash of its nonce, key record, charter and signers.
    SigningSetId
}
