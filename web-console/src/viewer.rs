//! The extractor that authenticates the viewer of a page.

use std::{
    future::{Ready, ready},
    sync::Arc,
};

use actix_web::{
    FromRequest, HttpRequest, dev,
    http::{Method, StatusCode},
    web,
};
use jiff::Timestamp;
use manyseal_charter::{CharterTerms, Name};
use manyseal_identity::Digest;
use manyseal_policy::PolicySet;
use url::form_urlencoded::byte_serialize;

use crate::{
    ApprovalBackend, ConsoleError, ConsoleSite, error::HandlerError, logins::Login,
    pages::PageContext,
};

/// A caller who is signed in with a key that the charter lists. Handlers access the backend
/// through it.
pub(crate) struct Viewer<B> {
    pub backend: web::Data<B>,
    pub name: Name,
    pub charter: Arc<PolicySet>,
    /// Read before any of the page's data, so that a concurrent change always triggers a refresh.
    revision: u32,
}

pub(crate) fn read_login_cookie(site: &ConsoleSite, request: &HttpRequest) -> Option<Digest> {
    request.cookie(&site.format_cookie_name())?.value().parse().ok()
}

/// Returns the caller's login. Its `is_new` is true if the charter does not list its key yet.
pub(crate) fn find_login(
    site: &ConsoleSite,
    terms: &CharterTerms,
    request: &HttpRequest,
) -> Option<Login> {
    let mut logins = site.lock_logins();
    let login = logins.find_login(read_login_cookie(site, request)?, Timestamp::now())?;
    let approver = terms
        .approvers
        .get(&login.name)
        .into_iter()
        .flat_map(|approver| approver.iter_fingerprints());
    let administrator = terms.administrators.get(&login.name).map(|key| key.fingerprint());
    let is_listed = approver.chain(administrator).any(|key| key == login.key);
    login.is_new &= !is_listed;
    (is_listed || login.is_new).then(|| login.clone())
}

impl<B: ApprovalBackend> FromRequest for Viewer<B> {
    type Error = HandlerError;
    type Future = Ready<Result<Self, HandlerError>>;

    fn from_request(request: &HttpRequest, _: &mut dev::Payload) -> Self::Future {
        let backend = request
            .app_data::<web::Data<B>>()
            .expect("the app's data contains the backend")
            .clone();
        let revision = backend.get_site().revision();
        let charter = backend.get_charter();
        ready(match find_login(backend.get_site(), &charter, request) {
            Some(Login { name, is_new: false, .. }) => {
                Ok(Self { backend, name, charter, revision })
            }
            _ if request.method() != Method::GET => Err(ConsoleError::new(
                StatusCode::UNAUTHORIZED,
                "you are signed out; reload the page",
            )
            .into_json_error()),
            Some(_) => Err(HandlerError::Redirect("/welcome".into())),
            None => {
                let next: String = byte_serialize(request.path().as_bytes()).collect();
                Err(HandlerError::Redirect(format!("/sign-in?next={next}")))
            }
        })
    }
}

impl<B: ApprovalBackend> Viewer<B> {
    pub(crate) fn build_page_context(&self, section: &'static str) -> PageContext<'_> {
        let page_context = PageContext::new(self.backend.get_site(), &self.charter, self.revision);
        PageContext {
            viewer: self.name.as_str(),
            section,
            is_disconnected: self.backend.is_disconnected(),
            ..page_context
        }
    }
}
