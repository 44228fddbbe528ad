//! A simulated host for `ramp` and `homomorphic`, with one thread for each contributor. A step
//! closes once all active contributors have sent their message.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{Condvar, Mutex, MutexGuard},
    thread,
    time::Duration,
};

use jiff::Timestamp;
use manyseal_sums::{
    Aggregator, Contributor, Error, Message, ProtocolError, RoundId, RoundResult, RoundTransport,
    Step, VerifiedContribution, VerifiedTotal, assisted::NodeList,
};
use nix::time::{ClockId, clock_gettime};

use super::{CohortFixture, create_seeded_rng};

/// Hooks that inject host and network faults. The default methods change nothing.
pub trait Interceptor: Sync {
    fn should_drop_out(&self, _contributor_index: usize, _step: Step) -> bool {
        false
    }

    fn alter_delivered_messages(
        &self,
        _contributor_index: usize,
        _step: Step,
        _messages: &mut Vec<Message>,
    ) {
    }

    /// Replaces the message of a colluding contributor before the host receives it.
    fn replace_sent_message(&self, _contributor_index: usize, _message: &mut Message) {}

    /// Alters the masked total of a `homomorphic` round before one contributor receives it.
    fn alter_masked_total(&self, _contributor_index: usize, _round_result: &mut RoundResult) {}
}

impl Interceptor for () {}

pub struct RoundReport {
    /// The result of each contributor, in index order.
    pub results: Vec<Result<Option<VerifiedTotal>, Error>>,
    /// The CPU time of each contributor, excluding host work that ran on its thread.
    pub cpu_times: Vec<Duration>,
    pub round_result: Result<RoundResult, ProtocolError>,
    /// All messages that the host received, by step and contributor index.
    pub messages: Vec<(Step, BTreeMap<usize, Message>)>,
}

struct SimulatedHost<'a> {
    fixture: &'a CohortFixture,
    round: RoundId,
    interceptor: &'a dyn Interceptor,
    state: Mutex<HostState>,
    changed: Condvar,
}

struct HostState {
    aggregator: Aggregator,
    active_indices: BTreeSet<usize>,
    current_messages: BTreeMap<usize, Message>,
    closed_steps: Vec<(Step, BTreeMap<usize, Message>)>,
    round_result: Option<Result<RoundResult, ProtocolError>>,
}

struct HostConnection<'a> {
    host: &'a SimulatedHost<'a>,
    contributor_index: usize,
    host_cpu_time: Duration,
}

fn read_thread_cpu_time() -> Duration {
    clock_gettime(ClockId::CLOCK_THREAD_CPUTIME_ID).unwrap().into()
}

/// Runs one round in which each contributor sends [`CohortFixture::generate_values`].
pub fn run_round(
    fixture: &CohortFixture,
    contributors: &mut [Contributor],
    round_number: u32,
    interceptor: &dyn Interceptor,
) -> RoundReport {
    let aggregator = Aggregator::new(fixture.cohort.clone());
    let active_indices = (0..contributors.len()).collect();
    let state = HostState {
        aggregator,
        active_indices,
        current_messages: BTreeMap::new(),
        closed_steps: Vec::new(),
        round_result: None,
    };
    let host = &SimulatedHost {
        fixture,
        round: fixture.get_round_id(round_number),
        interceptor,
        state: state.into(),
        changed: Condvar::new(),
    };
    let run_contributor = |contributor_index: usize, contributor: &mut Contributor| {
        let values = fixture.generate_values(contributor_index, round_number);
        let mut connection =
            HostConnection { host, contributor_index, host_cpu_time: Duration::ZERO };
        let mut rng = create_seeded_rng(u64::from(round_number) << 32 | contributor_index as u64);
        let start_time = read_thread_cpu_time();
        let result = contributor.contribute_vector(
            round_number,
            fixture.encode_values(&values),
            &mut connection,
            &mut BTreeSet::new(),
            &mut rng,
            Timestamp::now(),
        );
        (result, read_thread_cpu_time() - start_time - connection.host_cpu_time)
    };
    let (results, cpu_times) = thread::scope(|scope| {
        let threads =
            contributors.iter_mut().enumerate().map(|(contributor_index, contributor)| {
                scope.spawn(move || run_contributor(contributor_index, contributor))
            });
        Vec::from_iter(threads).into_iter().map(|thread| thread.join().unwrap()).unzip()
    });
    let mut state = host.state.lock().unwrap();
    RoundReport {
        results,
        cpu_times,
        round_result: state.round_result.take().unwrap(),
        messages: std::mem::take(&mut state.closed_steps),
    }
}

impl HostState {
    fn list_messages(&self, steps: &[Step]) -> Vec<Message> {
        let closed = self.closed_steps.iter().filter(|(step, _)| steps.contains(step));
        closed.flat_map(|(_, messages)| messages.values().cloned()).collect()
    }
}

impl SimulatedHost<'_> {
    fn close_completed_steps(&self, state: &mut HostState) {
        while state.round_result.is_none()
            && state
                .active_indices
                .iter()
                .all(|contributor_index| state.current_messages.contains_key(contributor_index))
        {
            state
                .closed_steps
                .push((state.aggregator.step(), std::mem::take(&mut state.current_messages)));
            state.round_result = match state.aggregator.close_step() {
                Ok(true) => None,
                Ok(false) => {
                    let messages = state.list_messages(self.fixture.cohort.get_proof_steps());
                    let total = state.aggregator.finalize_total(self.round, messages.clone());
                    Some(total.map(|total| RoundResult { total: total.into(), messages }))
                }
                Err(error) => Some(Err(error)),
            };
            self.changed.notify_all();
        }
    }

    fn wait_until(
        &self,
        is_ready: impl Fn(&HostState) -> bool,
    ) -> Result<MutexGuard<'_, HostState>, ProtocolError> {
        let should_wait = |state: &mut HostState| state.round_result.is_none() && !is_ready(state);
        let state = self.changed.wait_while(self.state.lock().unwrap(), should_wait).unwrap();
        if let Some(Err(error)) = state.round_result { Err(error) } else { Ok(state) }
    }
}

impl RoundTransport for HostConnection<'_> {
    fn fetch_node_list(&mut self) -> Result<NodeList, Error> {
        panic!("this protocol has no nodes")
    }

    fn send_message(&mut self, message: &Message) -> Result<(), Error> {
        let host = self.host;
        let start_time = read_thread_cpu_time();
        if host.interceptor.should_drop_out(self.contributor_index, message.header.step) {
            return Err(Error::Transport("the contributor has dropped out".into()));
        }
        let mut message = message.clone();
        host.interceptor.replace_sent_message(self.contributor_index, &mut message);
        let contribution =
            VerifiedContribution::verify_message(&host.fixture.cohort, host.round, None, message)?;
        let state = &mut *host.state.lock().unwrap();
        state.aggregator.add_contribution(&contribution)?;
        state.current_messages.insert(self.contributor_index, contribution.message);
        host.close_completed_steps(state);
        self.host_cpu_time += read_thread_cpu_time() - start_time;
        Ok(())
    }

    fn fetch_messages(
        &mut self,
        step: Step,
        contributor_index: usize,
    ) -> Result<Vec<Message>, Error> {
        let state = self.host.wait_until(|state| {
            state.closed_steps.iter().any(|(closed_step, _)| *closed_step == step)
        })?;
        let (_, messages) = state
            .closed_steps
            .iter()
            .find(|(closed_step, _)| *closed_step == step)
            .ok_or(ProtocolError::UnexpectedStep)?;
        let select_payload = |message: &Message| {
            let payload = message.split_payloads().nth(if step.has_payload_per_recipient() {
                contributor_index
            } else {
                0
            });
            payload.filter(|_| step.has_relayed_payloads()).unwrap_or_default()
        };
        let mut messages = messages
            .values()
            .map(|message| Message {
                header: message.header.clone(),
                payload: select_payload(message),
            })
            .collect();
        self.host.interceptor.alter_delivered_messages(contributor_index, step, &mut messages);
        Ok(messages)
    }

    fn fetch_masked_total(&mut self) -> Result<RoundResult, Error> {
        let messages = self.fetch_messages(Step::Vector, self.contributor_index)?;
        let total = self.host.state.lock().unwrap().aggregator.masked_total().cloned();
        let mut round_result =
            RoundResult { total: total.ok_or(ProtocolError::UnexpectedStep)?, messages };
        self.host.interceptor.alter_masked_total(self.contributor_index, &mut round_result);
        Ok(round_result)
    }
}

impl Drop for HostConnection<'_> {
    fn drop(&mut self) {
        let state = &mut *self.host.state.lock().unwrap();
        state.active_indices.remove(&self.contributor_index);
        self.host.close_completed_steps(state);
    }
}
