//! The error type of the storage layer.

use std::sync::Arc;

use sqlx::error::BoxDynError;

pub(crate) type Result<T> = std::result::Result<T, StoreError>;

/// The SQLSTATE classes that the statement or its values cause, and not the server's condition: data exception,
/// integrity constraint violation, and syntax error or access rule violation.
const PERMANENT_SQLSTATE_CLASSES: [&str; 3] = ["22", "23", "42"];

/// A failed database operation. It is `Clone`, because the writes of a group commit share one result.
#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum StoreError {
    /// The same operation may succeed later, as after a timeout, a failover or a deadlock. A write that fails in
    /// this way may have committed.
    #[error(transparent)]
    Retryable(Arc<sqlx::Error>),
    /// The operation fails until the stored data or the schema is repaired.
    #[error(transparent)]
    Permanent(Arc<sqlx::Error>),
}

impl StoreError {
    /// Returns the error for a stored value that cannot be decoded or violates an invariant.
    pub(super) fn new_invalid_data(cause: impl Into<BoxDynError>) -> Self {
        sqlx::Error::Decode(cause.into()).into()
    }

    pub(crate) fn is_retryable(&self) -> bool {
        matches!(self, Self::Retryable(_))
    }
}

impl From<sqlx::Error> for StoreError {
    fn from(error: sqlx::Error) -> Self {
        let is_permanent = match &error {
            sqlx::Error::Database(error) => {
                error.code().is_some_and(|sqlstate| is_permanent_sqlstate(&sqlstate))
            }
            sqlx::Error::ColumnDecode { .. }
            | sqlx::Error::ColumnIndexOutOfBounds { .. }
            | sqlx::Error::ColumnNotFound(_)
            | sqlx::Error::Decode(_)
            | sqlx::Error::Encode(_)
            | sqlx::Error::RowNotFound
            | sqlx::Error::TypeNotFound { .. } => true,
            _ => false,
        };
        if is_permanent { Self::Permanent(error.into()) } else { Self::Retryable(error.into()) }
    }
}

fn is_permanent_sqlstate(sqlstate: &str) -> bool {
    PERMANENT_SQLSTATE_CLASSES.iter().any(|class| sqlstate.starts_with(class))
}

#[cfg(test)]
mod tests {
    use std::io;

    use super::*;

    #[test]
    fn classifies_connection_failure_but_not_invalid_data_as_retryable() {
        let timeout = sqlx::Error::Io(io::ErrorKind::TimedOut.into());
        assert!(StoreError::from(timeout).is_retryable());
        assert!(StoreError::from(sqlx::Error::PoolTimedOut).is_retryable());
        assert!(!StoreError::new_invalid_data("truncated key record").is_retryable());
    }

    #[test]
    fn classifies_sqlstates_by_class() {
        for (condition, sqlstate, expected) in [
            ("read_only_sql_transaction", "25006", false),
            ("deadlock_detected", "40P01", false),
            ("disk_full", "53100", false),
            ("query_canceled", "57014", false),
            ("character_not_in_repertoire", "22021", true),
            ("check_violation", "23514", true),
            ("undefined_table", "42P01", true),
        ] {
            assert_eq!(is_permanent_sqlstate(sqlstate), expected, "{condition}");
        }
    }
}
