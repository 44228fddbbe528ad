//! Daemons' signed acknowledgements.

use manyseal_charter::Acknowledgement;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// The acknowledgements that the host has stored for one charter, key record or request.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[schema(as = Acknowledgements)]
pub struct AcknowledgementList {
    /// Each acknowledgement has a `change`, the `daemon`'s fingerprint, and a `signature` in
    /// base64. Verify the signatures against a charter that you trust.
    #[schema(value_type = Vec<Object>)]
    pub acknowledgements: Vec<Acknowledgement>,
}
