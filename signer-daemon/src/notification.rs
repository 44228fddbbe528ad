//! Desktop notifications to the daemon's owner of new requests and audit log alarms.

use std::{
    sync::{
        Arc, OnceLock,
        atomic::{AtomicUsize, Ordering::Relaxed},
        mpsc,
    },
    thread,
    time::Duration,
};

use notify_rust::Notification;

use crate::StoredSummary;

/// After a notification, at most one more is shown for all the requests within this interval.
const MIN_NOTIFICATION_INTERVAL: Duration = Duration::from_secs(3);

/// Shows notifications on a dedicated thread, spawned on first use, because the desktop's
/// notification service can be slow to respond.
#[derive(Default)]
pub(crate) struct Notifier {
    /// The queue of notification bodies.
    sender: OnceLock<mpsc::SyncSender<String>>,
    /// The number of dropped notifications. The next notification reports this count, so that a
    /// host cannot hide one request among others.
    dropped_count: Arc<AtomicUsize>,
}

impl Notifier {
    /// Returns a notifier whose request notifications are discarded, and never reach a desktop.
    #[cfg(test)]
    pub(crate) fn disconnected() -> Self {
        Self { sender: mpsc::sync_channel(0).0.into(), dropped_count: Arc::default() }
    }

    /// Notifies the owner of `request`. Desktops interpret markup in the body, so the only request
    /// data in it are names, which cannot contain markup.
    pub(crate) fn notify_request(&self, request: &StoredSummary, console_origin: Option<&str>) {
        let instruction = console_origin.map_or("Decide with manyseal approve.".into(), |origin| {
            format!("Decide at {origin}/")
        });
        let body = format!(
            "{} asks for a signature by the {} key. {instruction}",
            request.requester, request.policy
        );
        if self.get_sender().try_send(body).is_err() {
            self.dropped_count.fetch_add(1, Relaxed);
        }
    }

    /// Shows the audit log alarm without blocking. The alarm gets its own thread, so that no
    /// earlier notification can delay it. A daemon raises one alarm until its owner accepts the
    /// log, which bounds the number of these threads.
    pub(crate) fn raise_alarm(&self) {
        let body = "Run manyseal signer status, and tell an administrator.";
        let show = || show_notification("The audit log has been altered", body);
        if let Err(error) = thread::Builder::new().spawn(show) {
            tracing::warn!(%error, "cannot start a thread for a desktop notification");
        }
    }

    fn get_sender(&self) -> &mpsc::SyncSender<String> {
        self.sender.get_or_init(|| spawn_notification_thread(self.dropped_count.clone()))
    }
}

fn spawn_notification_thread(dropped_count: Arc<AtomicUsize>) -> mpsc::SyncSender<String> {
    let (sender, receiver) = mpsc::sync_channel::<String>(1);
    thread::spawn(move || {
        for mut body in receiver {
            if let count @ 1.. = dropped_count.swap(0, Relaxed) {
                body += &format!(" {count} more have come since the last notification.");
            }
            show_notification("A request needs your decision", &body);
            thread::sleep(MIN_NOTIFICATION_INTERVAL);
        }
    });
    sender
}

/// Shows one notification, and blocks until the desktop's notification service responds.
fn show_notification(summary: &str, body: &str) {
    #[cfg(target_os = "macos")]
    set_macos_application();
    if let Err(error) = Notification::new().appname("Manyseal").summary(summary).body(body).show() {
        tracing::warn!(%error, "cannot show a desktop notification");
    }
}

/// Sets the application that posts notifications, which a program without a bundle needs. If none
/// is set, the library queries AppleScript for one named "use_default", which blocks on a dialog.
/// Even a failed call prevents that query.
#[cfg(target_os = "macos")]
fn set_macos_application() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        if let Err(error) = notify_rust::set_application("com.apple.Terminal") {
            tracing::warn!(%error, "cannot set the application for desktop notifications");
        }
    });
}
