//! The co-signed audit log and the receipts, which an auditor can verify without trusting the host.
//! `docs/audit-log.md` says what each proves.

mod entry;
mod quorum;
mod receipt;
mod tree;

pub use entry::{AuditEntry, CsvHeader, format_csv};
pub use quorum::{MissingWitnesses, WitnessQuorum};
pub use receipt::{
    RECEIPT_FORMAT, RecordedRequest, VerifiedReceipt, authorize_recorded_request, check_receipt,
};
pub use tree::{PartialMerkleTree, verify_consistency, verify_inclusion};
