//! `manyseal inspect` and `manyseal endorse`.

use std::{io, path::PathBuf};

use anyhow::{Context, ensure};
use manyseal_charter::{CharterTerms, Document, DocumentKind, Proposal};
use manyseal_content::format_list;
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::Digest;

use crate::{
    charter,
    settings::{Settings, read_document, require_administrator},
    terminal::{print_line, require_confirmation},
    terms::{describe_differences, describe_proposal, format_change},
};

#[derive(clap::Args)]
pub struct InspectArgs {
    /// The file of a charter or a proposal, or the hash of a pending amendment. Every document
    /// except a first charter requires the charter in force
    #[arg(value_name = "FILE|HASH")]
    source: PathBuf,
}

#[derive(clap::Args)]
pub struct EndorseArgs {
    #[command(flatten)]
    document: InspectArgs,
    /// The administrator's private key. The endorsement is added to the file, or sent to the host
    #[arg(long, value_name = "FILE")]
    identity: PathBuf,
    /// Do not ask for confirmation
    #[arg(long)]
    yes: bool,
}

impl InspectArgs {
    fn parse_hash(&self) -> Option<Digest> {
        self.source.to_str()?.parse().ok()
    }

    fn load_document(&self, settings: &Settings) -> anyhow::Result<Document> {
        let Some(hash) = self.parse_hash() else { return read_document(&self.source) };
        let pending = settings
            .get_client()?
            .list_amendments()?
            .into_iter()
            .find(|document| document.compute_hash() == hash);
        pending.context("no such amendment is pending; see `manyseal charter pending`")
    }
}

/// The charter terms whose quorums must endorse a document.
enum RequiredQuorums {
    FirstCharter(CharterTerms),
    Amendment {
        previous: Box<CharterTerms>,
        next: CharterTerms,
    },
    /// The charter that the proposal names.
    Proposal(CharterTerms),
}

impl RequiredQuorums {
    /// Returns the existing charter that the document is based on.
    fn get_base_terms(&self) -> Option<&CharterTerms> {
        match self {
            Self::FirstCharter(_) => None,
            Self::Amendment { previous, .. } => Some(previous),
            Self::Proposal(terms) => Some(terms),
        }
    }

    fn list_terms(&self) -> Vec<&CharterTerms> {
        match self {
            Self::FirstCharter(terms) | Self::Proposal(terms) => vec![terms],
            Self::Amendment { previous, next } => vec![previous, next],
        }
    }
}

/// The clauses of an amendment to print.
#[derive(Clone, Copy)]
enum AmendmentView {
    AllClauses,
    ChangesOnly,
}

pub fn inspect_document(options: &InspectArgs, settings: &Settings) -> anyhow::Result<()> {
    let document = options.load_document(settings)?;
    let quorums = print_document(&document, AmendmentView::AllClauses, settings)?;
    Ok(print_endorsements(&document, &quorums)?)
}

pub fn endorse_document(options: &EndorseArgs, settings: &Settings) -> anyhow::Result<()> {
    let mut document = options.document.load_document(settings)?;
    let key = settings.read_private_key(&options.identity)?;
    let is_pending = options.document.parse_hash().is_some();
    let quorums = print_document(&document, AmendmentView::ChangesOnly, settings)?;
    // The host chose this document, and a first charter would be displayed with no previous version
    // to compare.
    let is_amendment = matches!(quorums, RequiredQuorums::Amendment { .. });
    ensure!(!is_pending || is_amendment, "the document is not an amendment");
    // An earlier charter may map a known name to a key that has since been replaced.
    if let Some(base_terms) = quorums.get_base_terms() {
        let base_version = base_terms.version;
        let latest_version = settings.fetch_latest_charter()?.version;
        ensure!(
            base_version == latest_version,
            "the document is based on version {base_version} of the charter, which version {latest_version} has replaced"
        );
    }
    ensure!(
        !Proposal::from_document(&document).is_ok_and(|proposal| proposal.accepts_any_key()),
        "the proposal lacks `require_proof`, so its members could certify any key under it; write a new one \
         with `manyseal key propose`"
    );
    require_administrator(&key, &options.identity, quorums.list_terms())?;
    if !options.yes {
        require_confirmation(format_args!("Endorse this {}?", document.kind))?;
    }
    document.add_endorsement(&key);
    print_endorsements(&document, &quorums)?;
    match is_pending {
        true => charter::submit_amendment(&document, settings),
        false => Ok(files::replace_file(
            &options.document.source,
            document.to_json().as_bytes(),
            FileAccess::Everyone,
        )?),
    }
}

/// Prints `document`, and returns the quorums that must endorse it.
fn print_document(
    document: &Document,
    view: AmendmentView,
    settings: &Settings,
) -> anyhow::Result<RequiredQuorums> {
    let hash = document.compute_hash();
    match document.kind {
        DocumentKind::Charter => {
            let terms = CharterTerms::from_document(document)?;
            let previous_terms = terms
                .previous
                .map(|previous| settings.find_charter_by_hash(previous))
                .transpose()?;
            let previous_terms = previous_terms.map(|charter| CharterTerms::clone(&charter));
            print_line(format_args!(
                "Charter {}, version {}\nHash {hash}",
                terms.name, terms.version
            ))?;
            match (&previous_terms, view) {
                (Some(previous_terms), AmendmentView::ChangesOnly) => {
                    describe_differences(previous_terms, &terms).try_for_each(print_line)?
                }
                _ => manyseal_policy::diff_charters(
                    previous_terms.as_ref().unwrap_or(&terms),
                    &terms,
                )
                .iter()
                .map(format_change)
                .try_for_each(print_line)?,
            }
            manyseal_policy::check_rules(&terms, previous_terms.as_ref())?;
            Ok(match previous_terms {
                Some(previous) => {
                    RequiredQuorums::Amendment { previous: previous.into(), next: terms }
                }
                None => RequiredQuorums::FirstCharter(terms),
            })
        }
        DocumentKind::Proposal => {
            let proposal = Proposal::from_document(document)?;
            let charter = settings.find_charter_by_hash(proposal.charter)?;
            print_line(format_args!(
                "Proposal under charter {}, version {}
Hash {hash}",
                charter.name, charter.version
            ))?;
            describe_proposal(&proposal, &charter).into_iter().try_for_each(print_line)?;
            Ok(RequiredQuorums::Proposal(CharterTerms::clone(&charter)))
        }
    }
}

fn print_endorsements(document: &Document, quorums: &RequiredQuorums) -> io::Result<()> {
    quorums.list_terms().into_iter().try_for_each(|terms| {
        let endorsers = terms.list_endorsers(document);
        let quorum = terms.quorum;
        let version = terms.version;
        print_line(format_args!(
            "Endorsed by {} of the {quorum} that version {version} needs: {}",
            endorsers.len(),
            format_list(endorsers)
        ))
    })
}
