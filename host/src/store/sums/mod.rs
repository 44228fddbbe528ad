//! Private sums: cohorts, their rounds, and the messages of each round.

mod cohorts;
mod messages;
mod rounds;

pub(crate) use self::{
    cohorts::CohortRecord,
    messages::{MessageQuery, MessageRecord, NewMessage},
    rounds::{RoundOutcome, RoundRecord, RoundRowId, RoundState, ScheduledStep, StepClosure},
};
