//! One type for each kind of identifier, so that swapped arguments do not compile.
//!
//! Each is a SHA-256 digest, and has the text and serde encodings of [`Digest`].

use crate::Digest;

/// Defines an identifier type with the encodings of [`Digest`]. The calling crate must depend on `serde`.
#[macro_export]
macro_rules! define_identifier {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub [u8; 32]);

        impl $name {
            pub fn as_bytes(&self) -> &[u8; 32] {
                &self.0
            }

            pub fn to_digest(self) -> $crate::Digest {
                $crate::Digest(self.0)
            }
        }

        impl From<[u8; 32]> for $name {
            fn from(bytes: [u8; 32]) -> Self {
                Self(bytes)
            }
        }

        impl From<$crate::Digest> for $name {
            fn from(digest: $crate::Digest) -> Self {
                Self(digest.0)
            }
        }

        impl From<$name> for $crate::Digest {
            fn from(identifier: $name) -> Self {
                identifier.to_digest()
            }
        }

        impl ::std::fmt::Display for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                ::std::fmt::Display::fmt(&self.to_digest(), f)
            }
        }

        impl ::std::fmt::Debug for $name {
            fn fmt(&self, f: &mut ::std::fmt::Formatter<'_>) -> ::std::fmt::Result {
                ::std::fmt::Debug::fmt(&self.to_digest(), f)
            }
        }

        impl ::serde::Serialize for $name {
            fn serialize<S: ::serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                ::serde::Serialize::serialize(&self.to_digest(), serializer)
            }
        }

        impl<'de> ::serde::Deserialize<'de> for $name {
            fn deserialize<D: ::serde::Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
                <$crate::Digest as ::serde::Deserialize>::deserialize(input).map(Self::from)
            }
        }

        impl ::std::str::FromStr for $name {
            type Err = $crate::InvalidDigest;

            fn from_str(text: &str) -> Result<Self, $crate::InvalidDigest> {
                text.parse::<$crate::Digest>().map(Self::from)
            }
        }
    };
}

define_identifier! {
    /// Identifies a threshold key in all of its epochs: the SHA-256 of its SubjectPublicKeyInfo.
    KeyId
}

define_identifier! {
    /// Identifies a person's or a program's own key: the SHA-256 of its SubjectPublicKeyInfo.
    Fingerprint
}

define_identifier! {
    /// Identifies a signing request, and its session on the host: the SHA-256 of the request's body.
    RequestId
}

define_identifier! {
    /// Identifies a proposal, and its ceremony: the hash of the proposal's document.
    ProposalId
}

define_identifier! {
    /// Identifies a key record, which describes one epoch of a key.
    RecordHash
}

define_identifier! {
    /// Identifies one version of the charter: the hash of its document.
    CharterHash
}

define_identifier! {
    /// A [`RequestId`] or a [`ProposalId`], where one message or table serves both kinds of job.
    JobId
}

define_identifier! {
    /// Identifies a cohort of private sums: the hash of its parameters.
    CohortId
}

impl KeyId {
    /// Hashes a DER-encoded SubjectPublicKeyInfo.
    pub fn from_der(der: &[u8]) -> Self {
        Digest::compute(der).into()
    }
}

impl Fingerprint {
    /// Hashes a DER-encoded SubjectPublicKeyInfo.
    pub fn from_der(der: &[u8]) -> Self {
        Digest::compute(der).into()
    }
}

impl RequestId {
    /// Hashes the exact bytes that the requester signed.
    pub fn from_body(body: &[u8]) -> Self {
        Digest::compute(body).into()
    }
}

impl JobId {
    /// Returns the id under which to look this job up among requests.
    pub fn to_request_id(self) -> RequestId {
        RequestId(self.0)
    }

    /// Returns the id under which to look this job up among proposals.
    pub fn to_proposal_id(self) -> ProposalId {
        ProposalId(self.0)
    }
}

impl From<RequestId> for JobId {
    fn from(request: RequestId) -> Self {
        Self(request.0)
    }
}

impl From<ProposalId> for JobId {
    fn from(proposal: ProposalId) -> Self {
        Self(proposal.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn encodes_identifier_like_its_digest() {
        let digest = Digest::compute(b"key");
        let key = KeyId::from(digest);
        let json = serde_json::to_string(&key).unwrap();
        assert_eq!(json, serde_json::to_string(&digest).unwrap());
        assert_eq!(serde_json::from_str::<KeyId>(&json).unwrap(), key);
        assert_eq!(format!("{key:.8} {key:?}"), format!("{digest:.8} {digest:?}"));
        assert_eq!(digest.to_string().parse::<KeyId>().unwrap(), key);
    }
}
