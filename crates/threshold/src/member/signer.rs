//! A member's state in one signing set.

use std::collections::VecDeque;

use jiff::Timestamp;
use manyseal_charter::{Charter, Name, Refusal, Request, Scheme, SignedRequest};
use manyseal_identity::{Fingerprint, KeyId, RecordHash, RequestId};
use manyseal_mldsa::{Challenge, Level, NttVector};
use manyseal_policy::{AuthorizedRequest, LocalRequestState};

use super::{
    CommonState, JournalEntry, KeyShare, KeyStore, OutgoingMessage, build_enclave_reply,
    log_storage_error, review::review_request,
};
use crate::{
    MAX_JOBS, Randomness, Seed, SigningSetId, ToPeer,
    message::{MAX_SLOTS_PER_ROUND, SetReply, SigningRound},
    p1::{NonceShareGenerator, SigningSet, SlotPool},
};

pub(super) struct Signer {
    id: SigningSetId,
    set: SigningSet,
    position: usize,
    key: KeyId,
    level: Level,
    policy: Name,
    /// The key share multiplied by its Lagrange coefficient, λ·s.
    weighted_share: NttVector,
    mask_seed: Seed,
    /// One entry for each other signer, in the order of their positions.
    pairs: Vec<PairSeedState>,
    /// Present once every pair has its seed.
    nonce_shares: Option<SlotPool<NonceShareGenerator>>,
    /// The most recently used requests first, cached so that later rounds do not verify the
    /// requester's signature again.
    authorized: VecDeque<Authorization>,
    pub(super) last_used_at: Timestamp,
}

struct Authorization {
    request: AuthorizedRequest,
    /// The number of rejections that the member held when it evaluated the rules.
    rejection_count: usize,
}

struct PairSeedState {
    peer: usize,
    local_share: Seed,
    seed: Option<Seed>,
}

enum OfferKind {
    Initial,
    Reply,
}

impl Signer {
    pub(super) fn join_set(
        set: SigningSet,
        own_id: Fingerprint,
        KeyShare { record, mut share }: KeyShare,
        charter: &Charter,
        rng: &mut Randomness,
        now: Timestamp,
    ) -> Result<(Self, Vec<OutgoingMessage>), Refusal> {
        // A signing set reveals the key to the enclave, which only P1 allows.
        match record.scheme {
            Scheme::P1 => {}
            Scheme::P3(_) | Scheme::P2(_) => return Err(Refusal::ProfileMismatch),
        }
        if set.charter != charter.hash() {
            return Err(Refusal::CharterMismatch);
        }
        let position = set
            .find_position(own_id)
            .filter(|_| set.record == record.compute_hash() && set.matches_record(&record));
        let position = position.ok_or(Refusal::RecordMismatch)?;
        if set.signers.iter().any(|participant| charter.find_member(participant.key).is_none()) {
            return Err(Refusal::UnknownMember);
        }
        share.multiply_by_scalar(set.compute_lagrange_coefficient(position));
        let create_pair = |peer| PairSeedState { peer, local_share: Seed::random(rng), seed: None };
        let signer = Self {
            id: set.compute_id(),
            pairs: set.iter_peers(position).map(create_pair).collect(),
            set,
            position,
            key: record.compute_key_id(),
            level: record.level,
            policy: record.policy,
            weighted_share: share,
            mask_seed: Seed::random(rng),
            nonce_shares: None,
            authorized: VecDeque::new(),
            last_used_at: now,
        };
        let mut messages =
            vec![build_enclave_reply(signer.id, SetReply::Joined(Ok(signer.mask_seed.clone())))];
        messages
            .extend(signer.pairs.iter().map(|pair| signer.build_offer(pair, OfferKind::Initial)));
        Ok((signer, messages))
    }

    pub(super) fn get_record_hash(&self) -> RecordHash {
        self.set.record
    }

    fn build_offer(&self, pair: &PairSeedState, kind: OfferKind) -> OutgoingMessage {
        let is_reply = matches!(kind, OfferKind::Reply);
        let offer = ToPeer { set: self.id, seed_share: pair.local_share.clone(), is_reply };
        OutgoingMessage::Peer(self.set.signers[pair.peer].key, offer)
    }

    /// Derives the pair seed from `offer`. Only a peer's first seed share is used, so a seed never
    /// changes after its hash has been sent.
    pub(super) fn handle_offer(
        &mut self,
        from: Fingerprint,
        offer: ToPeer,
    ) -> Vec<OutgoingMessage> {
        let peer = self.set.find_position(from);
        let is_unpaired = |pair: &PairSeedState| Some(pair.peer) == peer && pair.seed.is_none();
        let Some(pair_index) = self.pairs.iter().position(is_unpaired) else { return Vec::new() };
        let pair = &mut self.pairs[pair_index];
        let mut seed_shares = [&pair.local_share, &offer.seed_share];
        if pair.peer < self.position {
            seed_shares.reverse();
        }
        let seed = Seed::derive_seed("pair seed", self.id.to_digest(), seed_shares);
        let paired = SetReply::Paired {
            peer_position: pair.peer,
            seed_hash: SigningSet::hash_pair_seed(self.id, &seed),
        };
        pair.seed = Some(seed);

        if let Some(seeds) = self.collect_pair_seeds() {
            let generator = NonceShareGenerator::new(
                self.id,
                self.level,
                self.position,
                &self.mask_seed,
                &seeds,
            );
            self.nonce_shares = Some(SlotPool::new(generator));
        }
        let mut messages = vec![build_enclave_reply(self.id, paired)];
        if !offer.is_reply {
            messages.push(self.build_offer(&self.pairs[pair_index], OfferKind::Reply));
        }
        messages
    }

    fn collect_pair_seeds(&self) -> Option<Vec<Seed>> {
        self.pairs.iter().map(|pair| pair.seed.clone()).collect()
    }

    /// Consumes the signer state, because with these seeds the enclave can unmask this signer's
    /// signature shares.
    pub(super) fn open_pair_seeds(self) -> Option<SetReply> {
        self.collect_pair_seeds().map(SetReply::PairSeeds)
    }

    /// Returns the signature shares for `round`, or a refusal. Returns `None` if `round` violates
    /// the protocol, in which case the caller must close the set.
    pub(super) fn sign_round(
        &mut self,
        round: SigningRound,
        common: &mut CommonState<impl KeyStore>,
        request_state: &LocalRequestState,
        now: Timestamp,
    ) -> Option<SetReply> {
        let request = round.request;
        let slot = round.challenges.first()?.0;
        if round.challenges.len() > MAX_SLOTS_PER_ROUND {
            return None;
        }
        self.last_used_at = now;
        let check_result = match round.signed_request {
            _ if request_state.has_ended => Err(Refusal::RequestEnded),
            Some(signed) => self.authorize_request(request, signed, common, request_state, now),
            None => Ok(()),
        };
        let check_result = match check_result {
            Ok(()) => {
                let Authorization { request, rejection_count } =
                    self.promote_authorization(request)?;
                request_state.check_state_unchanged(*rejection_count).and(request.check_window(now))
            }
            refused => refused,
        };
        if let Err(refusal) = check_result {
            tracing::warn!(%request, %refusal, "refused a request");
            return Some(SetReply::SignatureShares {
                request,
                slot,
                signature_shares: Err(refusal),
            });
        }

        let nonce_shares = self.nonce_shares.as_mut()?;
        let signature_shares = round.challenges.into_iter().map(|(slot, seed)| {
            let challenge = Challenge::from_seed(self.level, seed.0);
            Some(
                nonce_shares
                    .take_slot(slot)?
                    .into_signature_share(&challenge, &self.weighted_share),
            )
        });
        Some(SetReply::SignatureShares {
            request,
            slot,
            signature_shares: Ok(signature_shares.collect::<Option<_>>()?),
        })
    }

    /// Moves the authorization of `request` to the front of the cache and returns it, so that later
    /// requests do not evict a request with many rounds.
    fn promote_authorization(&mut self, request: RequestId) -> Option<&Authorization> {
        let index = self
            .authorized
            .iter()
            .position(|authorization| authorization.request.hash() == request)?;
        let authorized = self.authorized.remove(index)?;
        self.authorized.push_front(authorized);
        self.authorized.front()
    }

    fn authorize_request(
        &mut self,
        hash: RequestId,
        signed: SignedRequest,
        CommonState { charter, totals, key_store, .. }: &mut CommonState<impl KeyStore>,
        request_state: &LocalRequestState,
        now: Timestamp,
    ) -> Result<(), Refusal> {
        // `request_state` was looked up by `hash`, so the body must have that hash.
        let request =
            Request::parse(signed.body.clone()).ok().filter(|request| request.hash() == hash);
        let request = request.ok_or(Refusal::Malformed)?;
        let review =
            review_request(charter, &request, &signed, self.key, &self.policy, request_state, now)?;
        let approvers = review.list_approvers();
        let authorized = review.authorize_request()?;
        totals.check_request(&request, charter, &self.policy)?;
        key_store
            .append_to_journal(JournalEntry::Sign(&request, approvers))
            .map_err(log_storage_error)?;
        self.authorized.truncate(8 * MAX_JOBS);
        let rejection_count = request_state.rejections.len();
        self.authorized.push_front(Authorization { request: authorized, rejection_count });
        Ok(())
    }

    pub(super) fn precompute_nonce_share(&mut self) -> bool {
        self.nonce_shares.as_mut().is_some_and(SlotPool::precompute_slot)
    }
}
