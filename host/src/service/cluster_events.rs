//! Routing the cluster's events to the components whose state they invalidate.

use std::{collections::BTreeMap, sync::Arc};

use manyseal_console::ConsoleSite;
use manyseal_identity::JobId;

use super::{
    audit::AuditService, charters::CharterService, tokens::TokenService, webhooks::WebhookService,
};
use crate::{
    cluster::{ClusterEvent, ClusterListener, JobStatus, MembershipEvent, Presence},
    relay::Relay,
    scheduler::Scheduler,
    store::{self, Subscription},
};

pub(crate) struct ClusterEventHandler {
    pub relay: Arc<Relay>,
    pub scheduler: Arc<Scheduler>,
    pub site: Arc<ConsoleSite>,
    pub audit: Arc<AuditService>,
    pub charters: Arc<CharterService>,
    pub tokens: Arc<TokenService>,
    pub webhooks: Arc<WebhookService>,
}

impl ClusterListener for ClusterEventHandler {
    fn get_presence(&self) -> Presence {
        self.relay.lock().get_presence()
    }

    fn list_job_statuses(&self) -> BTreeMap<JobId, JobStatus> {
        self.scheduler.list_job_statuses()
    }

    fn list_subscriptions(&self) -> Vec<Subscription> {
        self.webhooks.list_subscriptions()
    }

    fn handle_membership_event(&self, event: MembershipEvent) {
        match event {
            MembershipEvent::PeersChanged => {
                self.scheduler.wake_sessions();
                self.scheduler.wake_ceremonies();
                self.site.increment_revision();
            }
            MembershipEvent::PeerJobProgressed => self.site.increment_revision(),
            // Receipts look a quote up by host number, so the enclave must reconnect and produce one for the new number.
            MembershipEvent::HostNumberChanged => self.relay.lock().detach_enclave(),
        }
    }

    async fn handle_event(&self, event: ClusterEvent) -> store::Result<()> {
        match event {
            ClusterEvent::CharterAdded => self.charters.reload_charters().await?,
            ClusterEvent::KeyChanged(key_id) => self.scheduler.reload_key(key_id).await?,
            ClusterEvent::TokensChanged => self.tokens.invalidate_cache().await,
            ClusterEvent::CosignatureStored => self.audit.notify_cosignature_stored(),
            ClusterEvent::CeremonyCreated => self.scheduler.wake_ceremonies(),
            ClusterEvent::CeremonyFinished(id) => self.scheduler.handle_ceremony_ended(id),
            ClusterEvent::SessionChanged(id) => self.scheduler.handle_session_changed(id),
            ClusterEvent::SessionFinished(id) => self.scheduler.handle_job_ended(id.into()),
            ClusterEvent::SessionsTransferred => self.scheduler.wake_signing_backends(),
            ClusterEvent::ConsoleDataChanged => self.site.increment_revision(),
            ClusterEvent::JobPollDue => self.scheduler.poll_ended_jobs().await?,
        }
        Ok(())
    }
}
