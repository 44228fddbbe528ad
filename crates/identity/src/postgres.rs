//! Maps digests and identifiers to PostgreSQL's BYTEA.

use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef},
};

use crate::{
    CharterHash, CohortId, Digest, Fingerprint, JobId, KeyId, ProposalId, RecordHash, RequestId,
};

macro_rules! map_to_bytea {
    ($($name:ident),*) => {$(
        impl Type<Postgres> for $name {
            fn type_info() -> PgTypeInfo {
                <[u8; 32] as Type<Postgres>>::type_info()
            }
        }

        impl PgHasArrayType for $name {
            fn array_type_info() -> PgTypeInfo {
                <[u8; 32]>::array_type_info()
            }
        }

        impl Encode<'_, Postgres> for $name {
            fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
                Encode::<Postgres>::encode_by_ref(&self.0, buffer)
            }
        }

        impl Decode<'_, Postgres> for $name {
            fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
                Decode::<Postgres>::decode(value).map(Self)
            }
        }
    )*};
}

map_to_bytea!(
    CharterHash,
    CohortId,
    Digest,
    Fingerprint,
    JobId,
    KeyId,
    ProposalId,
    RecordHash,
    RequestId
);
