//! The handlers for signing in, signing out and accepting an invitation.

use actix_web::{
    HttpRequest, HttpResponse,
    cookie::{Cookie, SameSite, time::Duration},
    http::header,
    web::{Data, Json, Path, Query},
};
use askama::Template;
use jiff::Timestamp;
use manyseal_api::{OneTimeLink, SignInChallenge, SignInRequest};
use manyseal_charter::{CharterTerms, Invitation};
use manyseal_identity::{Digest, Passkey, PasskeyKey, Statement, base64::Base64};
use serde::Deserialize;

use super::{HandlerResult, PageContext, render_page};
use crate::{
    ApprovalBackend, ConsoleError, ConsoleSite,
    error::HandlerError,
    logins::{LOGIN_LIFETIME, Login, LoginToken},
    markup::format_list,
    parse_credential_key, viewer,
};

#[derive(Template)]
#[template(path = "sign-in.html")]
struct SignInPage<'a> {
    page_context: PageContext<'a>,
}

#[derive(Template)]
#[template(path = "invitation.html")]
struct InvitationPage<'a> {
    page_context: PageContext<'a>,
    invitation: Invitation,
}

#[derive(Template)]
#[template(path = "welcome.html")]
struct WelcomePage<'a> {
    page_context: PageContext<'a>,
    login: Login,
}

#[derive(Deserialize)]
pub(crate) struct RedirectQuery {
    next: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct NewPasskey {
    id: Base64,
    /// The attestation object from a WebAuthn authenticator.
    attestation_object: Option<Base64>,
    /// The public key, as an alternative to `attestation_object`. The demo's browser key uses it.
    key: Option<PasskeyKey>,
    in_browser: bool,
}

pub(crate) async fn show_sign_in_page<B: ApprovalBackend>(backend: Data<B>) -> HttpResponse {
    render_page(&SignInPage {
        page_context: PageContext::new(backend.get_site(), &backend.get_charter(), 0),
    })
}

pub(crate) async fn issue_challenge<B: ApprovalBackend>(backend: Data<B>) -> Json<SignInChallenge> {
    let nonce = backend.get_site().lock_logins().create_challenge(Timestamp::now());
    Json(SignInChallenge { origin: backend.get_site().origin().into(), nonce })
}

/// Verifies a signed challenge, and responds with a single-use link, so that the command line can
/// also sign a browser in.
pub(crate) async fn handle_sign_in<B: ApprovalBackend>(
    backend: Data<B>,
    sign_in: Json<SignInRequest>,
) -> Result<Json<OneTimeLink>, HandlerError> {
    let site = backend.get_site();
    let create_refusal = |detail| ConsoleError::new_forbidden(detail).into_json_error();
    let login = verify_credential(site, &backend.get_charter(), &sign_in).ok_or_else(|| {
        create_refusal("the charter does not list this key for this console; if it is new, the administrators have yet to endorse it")
    })?;
    let login_token = site.lock_logins().redeem_challenge(sign_in.nonce, login, Timestamp::now());
    Ok(build_sign_in_link(
        site,
        login_token.ok_or_else(|| create_refusal("the challenge has expired; try again"))?,
    ))
}

fn verify_credential(
    site: &ConsoleSite,
    terms: &CharterTerms,
    SignInRequest { nonce, credential, proof }: &SignInRequest,
) -> Option<Login> {
    let statement = Statement::SignIn { origin: site.origin(), nonce: *nonce };
    let passkeys = terms
        .approvers
        .iter()
        .flat_map(|(name, approver)| approver.passkeys.iter().map(move |key| (name, key)));
    let passkeys = passkeys
        .filter(|(_, key)| {
            key.id == *credential
                && key.origin == site.origin()
                && key.verify_proof(statement, proof)
        })
        .map(|(name, passkey)| (name, passkey.key.fingerprint()));
    let key_files =
        terms.approvers.iter().filter_map(|(name, approver)| Some((name, approver.key.as_ref()?)));
    let key_files = key_files
        .chain(&terms.administrators)
        .filter(|(_, key)| {
            key.fingerprint().0[..] == credential.0
                && proof.verify_key_file_signature(key, statement)
        })
        .map(|(name, key)| (name, key.fingerprint()));
    passkeys.chain(key_files).next().map(|(name, key)| Login {
        name: name.clone(),
        key,
        is_new: false,
    })
}

fn build_sign_in_link(
    site: &ConsoleSite,
    LoginToken { secret, expires_at }: LoginToken,
) -> Json<OneTimeLink> {
    Json(OneTimeLink { url: format!("{}/sign-in/{secret}", site.origin()), expires_at })
}

pub(crate) async fn redeem_login_token<B: ApprovalBackend>(
    backend: Data<B>,
    login_token: Path<Digest>,
    query: Query<RedirectQuery>,
) -> HandlerResult {
    let site = backend.get_site();
    let secret = site.lock_logins().redeem_login_token(*login_token, Timestamp::now());
    let secret = secret.ok_or_else(|| {
        ConsoleError::new_not_found("this sign-in link has expired or has been used")
    })?;
    let is_own_page = |path: &&str| {
        let is_plain = |part: &str| part.bytes().all(|byte| byte.is_ascii_alphanumeric());
        path.starts_with('/') && !path.starts_with("//") && path.split('/').all(is_plain)
    };
    let next = query.next.as_deref().filter(is_own_page).unwrap_or("/");
    let cookie = build_cookie(site, secret.to_string(), LOGIN_LIFETIME.as_secs());
    Ok(HttpResponse::SeeOther().cookie(cookie).insert_header((header::LOCATION, next)).finish())
}

pub(crate) async fn handle_sign_out<B: ApprovalBackend>(
    backend: Data<B>,
    request: HttpRequest,
) -> HttpResponse {
    let site = backend.get_site();
    if let Some(secret) = viewer::read_login_cookie(site, &request) {
        site.lock_logins().remove_login(secret);
    }
    let cookie = build_cookie(site, String::new(), 0);
    HttpResponse::SeeOther().cookie(cookie).insert_header((header::LOCATION, "/sign-in")).finish()
}

fn build_cookie(site: &ConsoleSite, value: String, max_age_seconds: i64) -> Cookie<'static> {
    let cookie = Cookie::build(site.format_cookie_name(), value)
        .path("/")
        .max_age(Duration::seconds(max_age_seconds));
    cookie.http_only(true).secure(site.is_secure()).same_site(SameSite::Lax).finish()
}

pub(crate) async fn show_invitation<B: ApprovalBackend>(
    backend: Data<B>,
    token: Path<Digest>,
) -> HandlerResult {
    let invitation = backend.resolve_invitation(*token, None).await?;
    Ok(render_page(&InvitationPage {
        page_context: PageContext::new(backend.get_site(), &backend.get_charter(), 0),
        invitation,
    }))
}

pub(crate) async fn enrol_passkey<B: ApprovalBackend>(
    backend: Data<B>,
    token: Path<Digest>,
    Json(NewPasskey { id, attestation_object, key, in_browser }): Json<NewPasskey>,
) -> Result<Json<OneTimeLink>, HandlerError> {
    let key = match (attestation_object, key) {
        (Some(object), None) => {
            parse_credential_key(&object.0).map_err(ConsoleError::new_bad_request)
        }
        (None, Some(key)) => Ok(key),
        _ => Err(ConsoleError::new_bad_request("give either `attestation_object` or `key`")),
    };
    let key = key.map_err(ConsoleError::into_json_error)?;
    let site = backend.get_site();
    let fingerprint = key.fingerprint();
    // Nothing proves that the caller holds the private key, so a key that the charter already lists
    // must not get a login.
    if backend.get_charter().has_user_key(fingerprint) {
        return Err(
            ConsoleError::new_forbidden("this key is in the charter already").into_json_error()
        );
    }
    let passkey = Passkey {
        id,
        key,
        origin: site.origin().into(),
        at_daemon: site.daemon.is_some(),
        in_browser,
    };
    let invitation = backend
        .resolve_invitation(*token, Some(passkey))
        .await
        .map_err(ConsoleError::into_json_error)?;
    let login = Login { name: invitation.name, key: fingerprint, is_new: true };
    let login_token = site.lock_logins().issue_login_token(login, Timestamp::now());
    Ok(build_sign_in_link(site, login_token))
}

pub(crate) async fn show_welcome_page<B: ApprovalBackend>(
    backend: Data<B>,
    request: HttpRequest,
) -> HandlerResult {
    let revision = backend.get_site().revision();
    let charter = backend.get_charter();
    match viewer::find_login(backend.get_site(), &charter, &request) {
        Some(login) if login.is_new => Ok(render_page(&WelcomePage {
            page_context: PageContext::new(backend.get_site(), &charter, revision),
            login,
        })),
        _ => Err(HandlerError::Redirect("/".into())),
    }
}
