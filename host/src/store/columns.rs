//! Conversions between Rust values and column types.

use jiff::Timestamp;
use manyseal_charter::Document;
use serde::{Serialize, de::DeserializeOwned};
use sqlx::{
    Decode, Encode, Postgres, Type,
    encode::IsNull,
    error::BoxDynError,
    postgres::{PgArgumentBuffer, PgHasArrayType, PgTypeInfo, PgValueRef},
};
use time::OffsetDateTime;

/// A `timestamptz` value. A time before the Unix epoch is encoded as the epoch, because the range of
/// [`Timestamp`] begins before PostgreSQL's.
#[derive(Clone, Copy)]
pub(super) struct SqlTimestamp(pub Timestamp);

/// A `text` column that holds a `T` as JSON.
pub(super) struct JsonText<T>(pub T);

/// A `text` column that holds a charter or a proposal in its file format.
pub(super) struct DocumentText(pub Document);

impl From<SqlTimestamp> for Timestamp {
    fn from(timestamp: SqlTimestamp) -> Self {
        timestamp.0
    }
}

impl Type<Postgres> for SqlTimestamp {
    fn type_info() -> PgTypeInfo {
        <OffsetDateTime as Type<Postgres>>::type_info()
    }
}

impl PgHasArrayType for SqlTimestamp {
    fn array_type_info() -> PgTypeInfo {
        OffsetDateTime::array_type_info()
    }
}

impl Encode<'_, Postgres> for SqlTimestamp {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        let time = OffsetDateTime::from_unix_timestamp_nanos(self.0.as_nanosecond().max(0))?;
        Encode::<Postgres>::encode(time, buffer)
    }
}

impl Decode<'_, Postgres> for SqlTimestamp {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        let time = <OffsetDateTime as Decode<Postgres>>::decode(value)?;
        Ok(Self(Timestamp::from_nanosecond(time.unix_timestamp_nanos())?))
    }
}

impl<T> Type<Postgres> for JsonText<T> {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }
}

impl<T: DeserializeOwned> Decode<'_, Postgres> for JsonText<T> {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(serde_json::from_str(value.as_str()?)?))
    }
}

impl Type<Postgres> for DocumentText {
    fn type_info() -> PgTypeInfo {
        <str as Type<Postgres>>::type_info()
    }
}

impl Decode<'_, Postgres> for DocumentText {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(Document::from_json(value.as_str()?)?))
    }
}

/// Maps an enum to a `text` column, through its `FromStr` and `Into<&'static str>` implementations.
macro_rules! impl_text_column {
    ($name:ty) => {
        impl sqlx::Type<sqlx::Postgres> for $name {
            fn type_info() -> sqlx::postgres::PgTypeInfo {
                <str as sqlx::Type<sqlx::Postgres>>::type_info()
            }

            fn compatible(column_type: &sqlx::postgres::PgTypeInfo) -> bool {
                <str as sqlx::Type<sqlx::Postgres>>::compatible(column_type)
            }
        }

        impl sqlx::Encode<'_, sqlx::Postgres> for $name {
            fn encode_by_ref(
                &self,
                buffer: &mut sqlx::postgres::PgArgumentBuffer,
            ) -> std::result::Result<sqlx::encode::IsNull, sqlx::error::BoxDynError> {
                <&str as sqlx::Encode<sqlx::Postgres>>::encode(self.into(), buffer)
            }
        }

        impl sqlx::Decode<'_, sqlx::Postgres> for $name {
            fn decode(
                value: sqlx::postgres::PgValueRef<'_>,
            ) -> std::result::Result<Self, sqlx::error::BoxDynError> {
                Ok(value.as_str()?.parse()?)
            }
        }
    };
}

pub(super) use impl_text_column;

/// An unsigned integer in a `bigint` column, such as a count or a log index. A value above `i64::MAX` is encoded
/// as `i64::MAX`, so that `u64::MAX` can serve as an open upper bound.
pub(super) struct SqlU64(pub u64);

impl Type<Postgres> for SqlU64 {
    fn type_info() -> PgTypeInfo {
        <i64 as Type<Postgres>>::type_info()
    }
}

impl PgHasArrayType for SqlU64 {
    fn array_type_info() -> PgTypeInfo {
        i64::array_type_info()
    }
}

impl Encode<'_, Postgres> for SqlU64 {
    fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
        Encode::<Postgres>::encode(i64::try_from(self.0).unwrap_or(i64::MAX), buffer)
    }
}

impl Decode<'_, Postgres> for SqlU64 {
    fn decode(value: PgValueRef<'_>) -> Result<Self, BoxDynError> {
        Ok(Self(<i64 as Decode<Postgres>>::decode(value)?.try_into()?))
    }
}

pub(super) fn encode_json(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("every map in a stored value has string keys")
}

/// Returns `None` if `json` is malformed. It is for the rows that are skipped instead of failing their query.
pub(super) fn decode_json_or_skip<T: DeserializeOwned>(json: &str) -> Option<T> {
    serde_json::from_str(json).ok()
}
