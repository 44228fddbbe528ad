//! Exchanges one round's messages through the host's REST API.

use std::time::{Duration, Instant};

use manyseal_api::ProblemType;
use manyseal_sums::{Message, RoundId, RoundResult, RoundTransport, Step, assisted::NodeList};

use super::format_round_path;
use crate::{Client, Error, Result};

const POLL_WAIT: Duration = Duration::from_secs(30);
/// The maximum time to retry a host that is unreachable, or does not run the round.
const RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Replaces `POLL_WAIT` for a caller that can be interrupted, and bounds the delay until an
/// interrupt is detected.
const INTERRUPTIBLE_WAIT: Duration = Duration::from_secs(2);
const RETRY_INTERVAL: Duration = Duration::from_millis(200);

type SumResult<T> = std::result::Result<T, manyseal_sums::Error>;

/// Polled between requests to the host. Returns true if the caller has been interrupted, as by Ctrl-C.
pub type InterruptCheck<'a> = &'a dyn Fn() -> bool;

pub(super) struct HttpRoundTransport<'a> {
    pub client: &'a Client,
    pub round: RoundId,
    pub is_interrupted: Option<InterruptCheck<'a>>,
}

impl From<Error> for manyseal_sums::Error {
    fn from(error: Error) -> Self {
        Self::Transport(error.into())
    }
}

impl Client {
    pub fn create_round_transport(&self, round: RoundId) -> impl RoundTransport {
        HttpRoundTransport { client: self, round, is_interrupted: None }
    }
}

impl HttpRoundTransport<'_> {
    /// Sends a request to the round's `endpoint`. Retries while the response is `not-yet`, and
    /// after a transient failure.
    pub(super) fn send_with_retries(&self, endpoint: &str, body: Option<&[u8]>) -> Result<Vec<u8>> {
        let path = format_round_path(self.round, endpoint);
        let wait = if self.is_interrupted.is_some() { INTERRUPTIBLE_WAIT } else { POLL_WAIT };
        let mut failing_since = None;
        loop {
            if self.is_interrupted.is_some_and(|is_interrupted| is_interrupted()) {
                return Err(Error::Invalid("the contribution was interrupted".into()));
            }
            let next_attempt = Instant::now() + RETRY_INTERVAL;
            match self.client.http.transfer_bytes(&path, body, wait) {
                Err(Error::Refused(problem)) if problem.has_type(ProblemType::NotYet) => {
                    failing_since = None
                }
                Err(error)
                    if error.is_transient()
                        && failing_since.get_or_insert_with(Instant::now).elapsed()
                            < RETRY_TIMEOUT => {}
                result => return result,
            }
            std::thread::sleep(next_attempt.saturating_duration_since(Instant::now()));
        }
    }
}

impl RoundTransport for HttpRoundTransport<'_> {
    fn fetch_node_list(&mut self) -> SumResult<NodeList> {
        Ok(NodeList::from_bytes(&self.send_with_retries("/roster", None)?)?)
    }

    fn send_message(&mut self, message: &Message) -> SumResult<()> {
        let mut body = Vec::new();
        message.encode_into(&mut body);
        Ok(self.send_with_retries("/posts", Some(&body)).map(drop)?)
    }

    fn fetch_messages(&mut self, step: Step, contributor_index: usize) -> SumResult<Vec<Message>> {
        let messages =
            self.send_with_retries(&format!("/posts?step={step}&seat={contributor_index}"), None)?;
        Ok(Message::decode_all(messages.into())?)
    }

    fn fetch_masked_total(&mut self) -> SumResult<RoundResult> {
        Ok(RoundResult::from_bytes(self.send_with_retries("/masked-total", None)?.into())?)
    }
}
