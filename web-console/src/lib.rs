//! The web console. The host and each signer daemon serve the same approval pages from their own
//! [`ApprovalBackend`], and the host adds the pages of its [`AdminBackend`].
//!
//! Signing in grants only read access. A vote is authorized by its own signature, which the members
//! verify.

mod assets;
mod attestation_object;
mod backend;
mod error;
mod logins;
mod markup;
mod message;
mod pages;
mod security;
mod site;
mod viewer;

use actix_web::{
    dev::HttpServiceFactory,
    middleware::from_fn,
    web::{self, ServiceConfig, get, post},
};
pub use attestation_object::{InvalidAttestationObject, parse_credential_key};
pub use backend::{
    AdminBackend, ApprovalBackend, Inbox, OutcomeSource, PAGE_LEN, RequestDetails, RequestFilter,
    RequestSummary,
};
pub use error::ConsoleError;
use manyseal_charter::MAX_APPROVAL_LEN;
use pages::{audit, authentication, charter, health, history, inbox, keys, request, sums};
pub use site::ConsoleSite;

/// Returns a daemon's console. The app's data must contain the backend `B`.
pub fn build_daemon_console<B: ApprovalBackend>() -> impl HttpServiceFactory {
    build_console::<B>(|_| {})
}

/// Returns the host's console. It matches every path, so register it after all other services.
pub fn build_host_console<B: AdminBackend>() -> impl HttpServiceFactory {
    build_console::<B>(|config| {
        config
            .route("/history", get().to(history::show_history::<B>))
            .route("/audit", get().to(audit::show_audit_log::<B>))
            .route("/keys", get().to(keys::show_key_list::<B>))
            .route("/keys/{id}", get().to(keys::show_key::<B>))
            .route("/sums", get().to(sums::show_rounds::<B>))
            .route("/signers", get().to(health::show_signers::<B>))
            .route("/enclave", get().to(health::show_enclave::<B>))
            .route("/charter", get().to(charter::show_charter::<B>))
            .route("/charter/{id}", get().to(charter::show_amendment::<B>))
            .route("/invitations", post().to(charter::create_invitation::<B>));
    })
}

fn build_console<B: ApprovalBackend>(
    add_routes: impl FnOnce(&mut ServiceConfig),
) -> impl HttpServiceFactory {
    let json_config = web::JsonConfig::default().limit(MAX_APPROVAL_LEN);
    let query_config = web::QueryConfig::default();
    web::scope("")
        .wrap(from_fn(security::enforce_same_origin::<B>))
        .app_data(json_config.error_handler(|error, _| {
            ConsoleError::new_bad_request(error).into_json_error().into()
        }))
        .app_data(
            query_config.error_handler(|error, _| ConsoleError::new_bad_request(error).into()),
        )
        .app_data(
            web::PathConfig::default()
                .error_handler(|_, _| ConsoleError::new_page_not_found().into()),
        )
        .route("/assets/{file}", get().to(assets::serve_asset))
        .route("/changes", get().to(inbox::poll_changes::<B>))
        .route("/sign-in", get().to(authentication::show_sign_in_page::<B>))
        .route("/sign-in", post().to(authentication::handle_sign_in::<B>))
        .route("/sign-in/challenge", post().to(authentication::issue_challenge::<B>))
        .route("/sign-in/{token}", get().to(authentication::redeem_login_token::<B>))
        .route("/sign-out", post().to(authentication::handle_sign_out::<B>))
        .route("/invitations/{token}", get().to(authentication::show_invitation::<B>))
        .route("/invitations/{token}", post().to(authentication::enrol_passkey::<B>))
        .route("/welcome", get().to(authentication::show_welcome_page::<B>))
        .route("/", get().to(inbox::show_inbox::<B>))
        .route("/requests/{id}", get().to(request::show_request::<B>))
        .route("/requests/{id}", post().to(request::submit_vote::<B>))
        .route("/requests/{id}/message", get().to(request::download_message::<B>))
        .configure(add_routes)
        .default_service(web::to(error::handle_unknown_route))
}
