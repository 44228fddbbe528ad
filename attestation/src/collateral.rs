//! Intel's signed collateral for a platform, and the validity period of each item.

use dcap_qvl::QuoteCollateralV3;
use der::Decode;
use jiff::Timestamp;
use serde::Deserialize;
use x509_cert::{crl::CertificateList, time::Time};

/// Collateral that has been parsed but not yet verified.
pub struct Collateral {
    pub(crate) parts: QuoteCollateralV3,
    items: [(&'static str, ValidityPeriod); 4],
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ValidityPeriod {
    issue_date: Timestamp,
    next_update: Timestamp,
}

#[derive(Debug, thiserror::Error)]
#[error("{item} is unreadable: {cause}")]
pub struct CollateralParseError {
    item: &'static str,
    cause: BoxedError,
}

type BoxedError = Box<dyn std::error::Error + Send + Sync>;

impl Collateral {
    pub fn from_json(json: &str) -> Result<Self, CollateralParseError> {
        let parts: QuoteCollateralV3 = serde_json::from_str(json).map_err(|error| {
            CollateralParseError { item: "the collateral", cause: error.into() }
        })?;
        let parse_json_validity = |json: &str| serde_json::from_str(json).map_err(BoxedError::from);
        let attach_item_name = |item, validity: Result<ValidityPeriod, BoxedError>| {
            Ok((item, validity.map_err(|cause| CollateralParseError { item, cause })?))
        };
        let items = [
            attach_item_name("the root CA's CRL", parse_crl_validity(&parts.root_ca_crl))?,
            attach_item_name("the PCK CRL", parse_crl_validity(&parts.pck_crl))?,
            attach_item_name("the TCB info", parse_json_validity(&parts.tcb_info))?,
            attach_item_name(
                "the quoting enclave's identity",
                parse_json_validity(&parts.qe_identity),
            )?,
        ];
        Ok(Self { parts, items })
    }

    /// Returns the name and expiry time of the item that expires first.
    pub fn find_earliest_expiry(&self) -> (&'static str, Timestamp) {
        let expiries = self.items.iter().map(|(item, validity)| (*item, validity.next_update));
        expiries.min_by_key(|(_, expires_at)| *expires_at).expect("there are four items")
    }

    /// Returns a message, with the relevant date, for each item that is not valid at `now`.
    pub(crate) fn list_validity_errors(&self, now: Timestamp) -> Vec<String> {
        let describe_error = |(item, validity): &(&str, ValidityPeriod)| {
            if now >= validity.next_update {
                Some(format!("{item} expired at {}", validity.next_update))
            } else if now < validity.issue_date {
                Some(format!("{item} is not issued until {}", validity.issue_date))
            } else {
                None
            }
        };
        self.items.iter().filter_map(describe_error).collect()
    }
}

fn parse_crl_validity(der: &[u8]) -> Result<ValidityPeriod, BoxedError> {
    let list: CertificateList =
        CertificateList::from_der(der).map_err(|error| error.to_string())?;
    let to_timestamp = |time: Time| Timestamp::UNIX_EPOCH.checked_add(time.to_unix_duration());
    let next_update = list.tbs_cert_list.next_update.ok_or("the CRL has no nextUpdate field")?;
    Ok(ValidityPeriod {
        issue_date: to_timestamp(list.tbs_cert_list.this_update)?,
        next_update: to_timestamp(next_update)?,
    })
}
