//! The Prometheus metrics that accumulate between scrapes. No label contains text that a caller controls.

use std::time::Duration;

use prometheus_client::{
    metrics::{
        counter::Counter,
        family::Family,
        histogram::{Histogram, exponential_buckets},
    },
    registry::Registry,
};

pub(crate) type Labels = Vec<(&'static str, String)>;

pub(crate) struct Metrics {
    calls: Family<Labels, Counter>,
    call_seconds: Family<Labels, Histogram>,
    events: Family<Labels, Counter>,
}

/// One completed REST call. `method` and `route` must come from fixed sets.
pub(crate) struct CallSample<'a> {
    pub method: &'a str,
    pub route: &'a str,
    pub status: u16,
    pub duration: Duration,
}

impl Default for Metrics {
    fn default() -> Self {
        let create_histogram: fn() -> Histogram =
            || Histogram::new(exponential_buckets(0.0005, 2.0, 20));
        Self {
            calls: Family::default(),
            call_seconds: Family::new_with_constructor(create_histogram),
            events: Family::default(),
        }
    }
}

impl Metrics {
    pub(crate) fn record_call(&self, call: CallSample<'_>) {
        let mut labels = vec![("method", call.method.into()), ("route", call.route.into())];
        self.call_seconds.get_or_create(&labels).observe(call.duration.as_secs_f64());
        labels.push(("status", call.status.to_string()));
        self.calls.get_or_create(&labels).inc();
    }

    /// Counts an entry that this host has appended to the audit log.
    pub(crate) fn record_event(&self, event_type: &str) {
        self.events.get_or_create(&vec![("type", event_type.into())]).inc();
    }

    pub(crate) fn register_families(&self, registry: &mut Registry) {
        registry.register("calls", "Completed REST calls", self.calls.clone());
        registry.register(
            "call_seconds",
            "Duration of REST calls, including any wait that the caller requested",
            self.call_seconds.clone(),
        );
        registry.register(
            "events",
            "Entries that this host has appended to the audit log",
            self.events.clone(),
        );
    }
}
