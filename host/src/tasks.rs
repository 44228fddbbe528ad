//! The health of the background tasks, for the readiness probe, the status and the metrics.
//!
//! Each task records every iteration that succeeds. A task that hangs, fails repeatedly or has panicked records
//! none, and then counts as stalled.

use std::{
    collections::BTreeMap,
    fmt::Display,
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use crate::sync::lock;

/// A task is stalled once it has completed no iteration for this long. An idle task iterates at least once a
/// second.
pub(crate) const STALL_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct TaskMonitor(Mutex<Vec<Arc<Task>>>);

/// The handle through which a task reports its progress.
pub(crate) struct Heartbeat(Arc<Task>);

struct Task {
    name: &'static str,
    stall_timeout: Duration,
    progress: Mutex<Progress>,
}

struct Progress {
    last_success: Instant,
    /// The error of the latest iteration, if that iteration failed.
    error: Option<String>,
}

impl TaskMonitor {
    /// Starts to monitor a task. `name` is public, and several tasks may share it.
    pub(crate) fn register(&self, name: &'static str) -> Heartbeat {
        self.register_with_timeout(name, STALL_TIMEOUT)
    }

    /// Like [`Self::register`], for a task whose iterations may take up to `stall_timeout`.
    pub(crate) fn register_with_timeout(
        &self,
        name: &'static str,
        stall_timeout: Duration,
    ) -> Heartbeat {
        let progress = Mutex::new(Progress { last_success: Instant::now(), error: None });
        let task = Arc::new(Task { name, stall_timeout, progress });
        lock(&self.0).push(task.clone());
        Heartbeat(task)
    }

    /// Maps each name to true if no task of that name is stalled at `now`.
    pub(crate) fn get_health(&self, now: Instant) -> BTreeMap<&'static str, bool> {
        let mut health = BTreeMap::new();
        for task in lock(&self.0).iter() {
            let elapsed = now.saturating_duration_since(lock(&task.progress).last_success);
            *health.entry(task.name).or_insert(true) &= elapsed <= task.stall_timeout;
        }
        health
    }

    /// Returns a message that names the tasks that are stalled at `now`, if there are any.
    pub(crate) fn describe_stalled_tasks(&self, now: Instant) -> Option<String> {
        let stalled = self.get_health(now).into_iter().filter(|(_, is_healthy)| !is_healthy);
        let names = Vec::from_iter(stalled.map(|(name, _)| name));
        (!names.is_empty()).then(|| {
            format!("background tasks are stalled: {}; see the host's log", names.join(", "))
        })
    }
}

impl Heartbeat {
    pub(crate) fn record_success(&self) {
        let mut progress = lock(&self.0.progress);
        progress.last_success = Instant::now();
        if progress.error.take().is_some() {
            tracing::info!(task = self.0.name, "a background task has recovered");
        }
    }

    /// Records the result of an iteration. An error is logged unless it repeats the previous one.
    pub(crate) fn record<T>(&self, result: &Result<T, impl Display>) {
        let Err(error) = result else { return self.record_success() };
        let error = error.to_string();
        if lock(&self.0.progress).error.replace(error.clone()).as_ref() != Some(&error) {
            tracing::error!(task = self.0.name, error, "a background task failed; retrying");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reports_task_as_stalled_after_timeout() {
        let monitor = TaskMonitor::default();
        let failing = monitor.register("audit_log");
        let _slow = monitor.register_with_timeout("webhooks", 3 * STALL_TIMEOUT);
        let registered_at = Instant::now();
        assert_eq!(monitor.describe_stalled_tasks(registered_at), None);

        std::thread::sleep(Duration::from_millis(2));
        let later = registered_at + STALL_TIMEOUT + Duration::from_millis(1);
        failing.record(&Err::<(), _>("no response"));
        let expected = BTreeMap::from([("audit_log", false), ("webhooks", true)]);
        assert_eq!(monitor.get_health(later), expected);
        assert!(monitor.describe_stalled_tasks(later).unwrap().contains("stalled: audit_log;"));

        failing.record(&Ok::<(), &str>(()));
        assert_eq!(monitor.describe_stalled_tasks(later), None);
    }
}
