//! The scheduler's errors.

use crate::{cluster::ClusterError, store::StoreError};

/// The reason why a poll or the storing of an outcome failed. The affected jobs stay pending in the
/// database, and a later poll retries them.
#[derive(Debug, thiserror::Error)]
pub(super) enum SchedulerError {
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}
