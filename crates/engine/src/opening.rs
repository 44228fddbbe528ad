//! Opening shared values, and comparing the parties' views.

use manyseal_identity::Digest;
use manyseal_secret::SecretBuffer;

use crate::{Abort, Engine, Neighbour, ProtocolStep, link::check_abort_condition};

const HASH_LEN: usize = size_of::<Digest>();

pub(crate) fn hash_message(step: ProtocolStep, bytes: &[u8]) -> Digest {
    Digest::compute_tagged_digest("engine", &[&[step as u8], bytes])
}

fn copy_to_secret_buffer(slice: &[u8]) -> SecretBuffer<u8> {
    SecretBuffer::concat([slice])
}

impl Engine {
    /// Returns the share that this party lacks, or an empty buffer if this party is at
    /// `excluded_position`.
    ///
    /// One holder sends the share and the other holder sends its hash, and the two are compared
    /// before the share is used. A deferred check would let a wrong share influence the values that
    /// are opened in the meantime.
    pub(crate) async fn receive_missing_share(
        &mut self,
        step: ProtocolStep,
        [first, second]: [SecretBuffer<u8>; 2],
        excluded_position: Option<usize>,
    ) -> Result<SecretBuffer<u8>, Abort> {
        let is_recipient = |position| Some(position) != excluded_position;
        let is_local_recipient = is_recipient(self.position);
        let len = second.len();
        let share = is_recipient(Neighbour::Previous.get_position(self.position)).then_some(second);
        let share_hash = is_recipient(Neighbour::Next.get_position(self.position))
            .then(|| copy_to_secret_buffer(&hash_message(step, &first).0));
        let outgoing = [share, share_hash].map(Option::unwrap_or_default);
        let expected_lens = if is_local_recipient { [HASH_LEN, len] } else { [0, 0] };
        let [share_hash, share] =
            self.link.exchange_messages(step, outgoing, expected_lens).await?;
        let expected = hash_message(step, &share);
        // Declassified: whether the two holders agree, which honest holders always do.
        check_abort_condition(!is_local_recipient || *share_hash == expected.0, step)?;
        Ok(share)
    }

    /// Sends each neighbour its hash from `local`, and returns true if each neighbour sent the same
    /// hash.
    pub(crate) async fn compare_hashes(
        &mut self,
        step: ProtocolStep,
        local: [Digest; 2],
    ) -> Result<bool, Abort> {
        let remote = self
            .link
            .exchange_messages(
                step,
                local.map(|hash| copy_to_secret_buffer(&hash.0)),
                [HASH_LEN; 2],
            )
            .await?;
        // Declassified: whether the hashes are equal, as they are for honest parties.
        Ok(local.iter().zip(remote).all(|(local, remote)| local.0 == *remote))
    }

    /// Returns once both neighbours have reached this barrier.
    pub async fn wait_at_barrier(&mut self) -> Result<(), Abort> {
        self.link
            .exchange_messages(ProtocolStep::Barrier, Default::default(), [0; 2])
            .await
            .map(drop)
    }

    /// Returns true if all three parties consent and each pair has the same view. A party declines
    /// by passing `None` as `views`. Declining is not an abort, because nothing has been opened.
    pub async fn agree_on_views(&mut self, views: Option<[Digest; 2]>) -> Result<bool, Abort> {
        let is_same =
            self.compare_hashes(ProtocolStep::View, views.unwrap_or([Digest([0; 32]); 2])).await?;
        let consent = u8::from(is_same && views.is_some());
        let outgoing = [copy_to_secret_buffer(&[consent]), copy_to_secret_buffer(&[consent])];
        let remote = self.link.exchange_messages(ProtocolStep::Consent, outgoing, [1; 2]).await?;
        Ok([consent, remote[0][0], remote[1][0]] == [1; 3])
    }
}
