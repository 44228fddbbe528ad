//! Pairings, through which a new daemon submits its application to an administrator.

use std::sync::Arc;

use manyseal_identity::Digest;

use super::{Result, ServiceError};
use crate::store::{PairingRecord, Store};

pub(crate) struct PairingService {
    pub store: Arc<Store>,
}

impl PairingService {
    /// Creates the pairing `id` unless it exists, and returns it.
    pub(crate) async fn create_pairing(&self, id: Digest) -> Result<PairingRecord> {
        self.store.create_pairing(id).await?;
        self.get_pairing(id).await
    }

    pub(crate) async fn get_pairing(&self, id: Digest) -> Result<PairingRecord> {
        self.store
            .get_pairing(id)
            .await?
            .ok_or_else(|| ServiceError::new_unknown_id("id", "pairing"))
    }
}
