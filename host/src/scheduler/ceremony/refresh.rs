//! Proposing the refreshes that a policy's schedule requires.

use jiff::{SignedDuration, Timestamp};
use manyseal_charter::Charter;

use crate::store::{self, DueRefresh, RefreshQuery, Store};

/// The window of a scheduled refresh, and therefore the interval between two attempts.
const REFRESH_WINDOW: SignedDuration = SignedDuration::from_hours(24);

/// Stores an unendorsed proposal for some of the keys whose shares are due for a refresh at `now`.
pub(super) async fn propose_due_refreshes(
    store: &Store,
    charter: &Charter,
    now: Timestamp,
) -> store::Result<()> {
    for (name, policy) in &charter.policies {
        let Some(interval) = policy.get_refresh_interval() else { continue };
        let query = RefreshQuery {
            policy: name,
            dealt_before: now - interval,
            attempted_before: now - REFRESH_WINDOW,
        };
        for DueRefresh { key_id, next_epoch } in store.list_due_refreshes(query).await? {
            let Some(key) = store.get_key(key_id).await? else { continue };
            let proposal =
                key.record.build_refresh_proposal(charter.hash(), next_epoch, now + REFRESH_WINDOW);
            let Ok(document) = proposal.to_document() else { continue };
            store.create_ceremony(&proposal, &document).await?;
        }
    }
    Ok(())
}
