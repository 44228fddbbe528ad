//! A contributor with a key file, and with an on-disk ledger that is next to the key file by
//! default.

use std::{
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use jiff::Timestamp;
use manyseal_api::{Round, RoundState};
use manyseal_files::{self as files, FileAccess};
use manyseal_identity::CohortId;
use manyseal_random::create_system_rng;
use manyseal_sums::{
    Cohort, Contributor, EncodedVector, Error, RoundId, RoundLedger, VerifiedTotal,
};

use super::{HttpRoundTransport, InterruptCheck};
use crate::{Client, KeyReader};

#[derive(Debug, thiserror::Error)]
pub enum ContributionError {
    #[error(transparent)]
    KeyFile(Box<dyn std::error::Error + Send + Sync>),
    /// Fetching the round's state failed.
    #[error(transparent)]
    Client(#[from] crate::Error),
    #[error("the host reports that round {number} is no longer open: it is {state}")]
    RoundNotOpen { number: u32, state: RoundState },
    /// A failure that leaves the ledger unchanged.
    #[error(transparent)]
    Sum(#[from] Error),
    /// A failure after the ledger has recorded the round.
    #[error(
        "{0}. The vector may be in this round's total all the same, so do not send it to another"
    )]
    PossiblyCounted(Error),
}

pub struct ContributorClient {
    contributor: Contributor,
    ledger: FileLedger,
}

/// A ledger with a directory for each cohort and a file for each round. The file is created
/// exclusively, so only one process can record a round.
struct FileLedger(PathBuf);

impl ContributorClient {
    /// Loads the key from `key_file`. `expected_round_count` is the approximate number of rounds to
    /// which it will contribute.
    pub fn from_key_file(
        cohort: Arc<Cohort>,
        key_file: &Path,
        key_reader: &KeyReader,
        ledger: Option<PathBuf>,
        expected_round_count: usize,
    ) -> Result<Self, ContributionError> {
        let key = key_reader.read_signing_key(key_file);
        let key = key.map_err(|error| ContributionError::KeyFile(error.into()))?;
        let directory = match ledger {
            Some(directory) => directory,
            None => key_file.canonicalize().map_err(Error::Ledger)?.with_added_extension("sums"),
        };
        let ledger = FileLedger(directory.join(key.fingerprint().to_string()));
        Ok(Self { contributor: Contributor::new(cohort, key, expected_round_count)?, ledger })
    }

    pub fn cohort(&self) -> &Arc<Cohort> {
        self.contributor.cohort()
    }

    pub fn send_seeds(&mut self, client: &Client, number: u32) -> Result<(), ContributionError> {
        let round = RoundId { cohort: self.cohort().hash(), number };
        let mut transport = client.create_round_transport(round);
        Ok(self.contributor.send_seeds(number, &mut transport, Timestamp::now())?)
    }

    /// Contributes `vector` to round `number`. Returns the total only in the `homomorphic`
    /// protocol.
    pub fn contribute_vector(
        &mut self,
        client: &Client,
        number: u32,
        vector: EncodedVector,
        is_interrupted: Option<InterruptCheck>,
    ) -> Result<Option<VerifiedTotal>, ContributionError> {
        let round = RoundId { cohort: self.cohort().hash(), number };
        if self.ledger.get_round_path(round).exists() {
            return Err(Error::DuplicateContribution(number).into());
        }
        // A mistyped `number` must not consume that round's ledger entry, or part of the privacy
        // budget.
        let Round { state, .. } = client.fetch_round(round, Duration::ZERO)?;
        if state != RoundState::Open {
            return Err(ContributionError::RoundNotOpen { number, state });
        }
        let result = self.contributor.contribute_vector(
            number,
            vector,
            &mut HttpRoundTransport { client, round, is_interrupted },
            &mut self.ledger,
            &mut create_system_rng(),
            Timestamp::now(),
        );
        result.map_err(|error| {
            if self.ledger.get_round_path(round).exists() {
                ContributionError::PossiblyCounted(error)
            } else {
                ContributionError::Sum(error)
            }
        })
    }
}

impl FileLedger {
    fn get_round_path(&self, round: RoundId) -> PathBuf {
        self.0.join(round.cohort.to_string()).join(format!("{}.round", round.number))
    }
}

impl RoundLedger for FileLedger {
    fn count_rounds(&self, cohort: CohortId) -> io::Result<usize> {
        let directory = self.0.join(cohort.to_string());
        files::create_private_directory(&directory)?;
        let is_round = |entry: io::Result<std::fs::DirEntry>| {
            Ok(usize::from(entry?.path().extension().is_some_and(|extension| extension == "round")))
        };
        directory.read_dir()?.map(is_round).sum()
    }

    fn record_round(&mut self, round: RoundId) -> io::Result<bool> {
        let file = self.get_round_path(round);
        let entry = serde_json::json!({"format": 1, "at": Timestamp::now()});
        // Each of the three parent directories must be durable across a crash.
        Vec::from_iter(file.ancestors().skip(1).take(3))
            .into_iter()
            .rev()
            .try_for_each(files::create_private_directory)?;
        match files::create_file(&file, entry.to_string().as_bytes(), FileAccess::Owner) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(false),
            created => created.map(|()| true),
        }
    }
}
