//! The status of the signers and the enclave, as the host reports it.

use actix_web::HttpResponse;
use askama::Template;
use jiff::Timestamp;
use manyseal_api::{ApplianceStatus, SignerStatus};
use manyseal_attestation::{Appraisal, CheckOutcome};

use super::{PageContext, render_page};
use crate::{
    AdminBackend,
    markup::{abbreviate_id, escape_untrusted, format_time},
    viewer::Viewer,
};

#[derive(Template)]
#[template(path = "signers.html")]
struct SignersPage<'a> {
    page_context: PageContext<'a>,
    status: ApplianceStatus,
    ready_count: usize,
}

impl SignersPage<'_> {
    fn iter_roles(&self) -> impl Iterator<Item = (&'static str, &[SignerStatus])> {
        let roles = [("Signer", &self.status.signers), ("Computation party", &self.status.parties)];
        roles
            .into_iter()
            .filter(|(_, daemons)| !daemons.is_empty())
            .map(|(role, daemons)| (role, &daemons[..]))
    }
}

#[derive(Template)]
#[template(path = "enclave.html")]
struct EnclavePage<'a> {
    page_context: PageContext<'a>,
    status: ApplianceStatus,
    last_appraisal: Option<(Appraisal, Timestamp)>,
}

pub(crate) async fn show_signers<B: AdminBackend>(viewer: Viewer<B>) -> HttpResponse {
    let status = viewer.backend.get_status();
    let ready_count = status.signers.iter().filter(|signer| signer.online).count();
    render_page(&SignersPage {
        page_context: viewer.build_page_context("signers"),
        status,
        ready_count,
    })
}

pub(crate) async fn show_enclave<B: AdminBackend>(viewer: Viewer<B>) -> HttpResponse {
    let status = viewer.backend.get_status();
    let last_appraisal = viewer.backend.get_last_appraisal();
    render_page(&EnclavePage {
        page_context: viewer.build_page_context("enclave"),
        status,
        last_appraisal,
    })
}
