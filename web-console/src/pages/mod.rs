//! The console's pages. Each module holds the handlers and template data of one section.

pub(crate) mod audit;
pub(crate) mod authentication;
pub(crate) mod charter;
pub(crate) mod health;
pub(crate) mod history;
pub(crate) mod inbox;
pub(crate) mod keys;
pub(crate) mod request;
pub(crate) mod sums;
mod vote_options;

use std::collections::BTreeMap;

use actix_web::{HttpResponse, http::header::ContentType};
use askama::Template;
use jiff::Timestamp;
use manyseal_charter::CharterTerms;

use crate::{ConsoleSite, error::HandlerError, markup};

pub(crate) type HandlerResult = Result<HttpResponse, HandlerError>;

const SECTIONS: [NavigationSection; 8] = [
    NavigationSection { id: "inbox", path: "/", title: "Inbox" },
    NavigationSection { id: "history", path: "/history", title: "History" },
    NavigationSection { id: "keys", path: "/keys", title: "Keys" },
    NavigationSection { id: "sums", path: "/sums", title: "Sums" },
    NavigationSection { id: "signers", path: "/signers", title: "Signers" },
    NavigationSection { id: "enclave", path: "/enclave", title: "Enclave" },
    NavigationSection { id: "charter", path: "/charter", title: "Charter" },
    NavigationSection { id: "audit", path: "/audit", title: "Audit" },
];

struct NavigationSection {
    /// The name of the section's icon, and the value of `PageContext::section` on its pages.
    id: &'static str,
    path: &'static str,
    title: &'static str,
}

/// The data for the header and navigation that every page shares.
pub(crate) struct PageContext<'a> {
    pub origin: &'a str,
    pub daemon: Option<&'a str>,
    pub terms: &'a CharterTerms,
    pub revision: u32,
    pub now: Timestamp,
    pub viewer: &'a str,
    pub section: &'static str,
    pub is_disconnected: bool,
}

impl<'a> PageContext<'a> {
    pub(crate) fn new(site: &'a ConsoleSite, terms: &'a CharterTerms, revision: u32) -> Self {
        let get_daemon_name = |key| {
            terms.find_daemon(key).map_or("which is not in the charter", |(name, _)| name.as_str())
        };
        let origin = site.origin();
        let daemon = site.daemon.map(get_daemon_name);
        let now = Timestamp::now();
        Self {
            origin,
            daemon,
            terms,
            revision,
            now,
            viewer: "",
            section: "",
            is_disconnected: false,
        }
    }

    /// Returns the sections of the navigation bar. A daemon has only the inbox.
    fn list_sections(&self) -> &'static [NavigationSection] {
        if self.daemon.is_some() { &SECTIONS[..1] } else { &SECTIONS }
    }

    /// Formats `text` as a sentence, without capitalizing a name from the charter.
    fn format_sentence(&self, text: &str) -> String {
        let terms = self.terms;
        let roles = [&terms.administrators, &terms.members, &terms.parties, &terms.requesters];
        let names = roles.into_iter().flat_map(BTreeMap::keys).chain(terms.approvers.keys());
        markup::format_sentence(text, names)
    }
}

pub(crate) fn render_page(page: &impl Template) -> HttpResponse {
    let html = page.render().expect("writing to a string does not fail");
    HttpResponse::Ok().content_type(ContentType::html()).body(html)
}
