//! Tests in which the host and the members of a low-threshold key forge a record of another key
//! under their own proposal.

use std::collections::BTreeMap;

use manyseal_charter::{
    Charter, CharterTerms, Document, Payload,
    Profile::{P1, P2, P3},
    Proposal, Scheme,
    fixture::Fixture,
};
use manyseal_identity::{Digest, KeyId, Statement, base64::Base64};
use manyseal_mldsa::Level::{self, MlDsa44};

use super::{
    network::Network,
    reshare::{create_network_with_key, create_reshare_run, execute_run, propose_refresh},
};
use crate::{Certificate, KeyRecord, ProvenanceError};

/// Returns an endorsed `generate` proposal for members 3 and 4, and their record of `victim`'s key
/// under that proposal.
fn forge_record(
    fixture: &Fixture,
    victim: &KeyRecord,
    require_proof: bool,
) -> (Document, KeyRecord) {
    let mut proposal = Proposal { require_proof, ..fixture.build_proposal(MlDsa44, 2) };
    proposal.members.drain(..3);
    let document = fixture.endorse_proposal(&proposal);
    let key = victim.expand_public_key().unwrap();
    let record =
        KeyRecord::from_hashes(&proposal, document.proposal_id(), &key, vec![Digest([0; 32]); 2]);
    (document, record)
}

/// Checks `record` as a client does, with a certificate that all of its members sign.
fn check_as_client(
    fixture: &Fixture,
    document: &Document,
    record: &KeyRecord,
    latest_charter: &CharterTerms,
) -> Result<(), ProvenanceError> {
    let statement = Statement::KeyRecord(record.compute_hash());
    let members = fixture.members.iter().filter(|key| record.includes_daemon(key.fingerprint()));
    let certificate =
        Certificate(members.map(|key| Base64(key.sign_statement(statement))).collect());
    record.check_origin(document, &certificate, &fixture.charter, latest_charter)
}

#[test]
fn proves_possession_after_generation_and_reshare_in_every_profile() {
    let cases = [P1, P3, P2].map(|profile| (profile, MlDsa44));
    for (profile, level) in cases.into_iter().chain([(P1, Level::MlDsa65), (P1, Level::MlDsa87)]) {
        let mut network = Network::from_profile(profile, level, 2, 3);
        let generated = network.generate_key();
        let run =
            create_reshare_run(&network, &generated, &propose_refresh(&network, &generated, 2));
        let (refreshed, _) = execute_run(&mut network, &run).unwrap();
        for record in [generated, refreshed] {
            assert!(record.proof.is_some());
            record.check_proof_if_present().unwrap();
            assert_eq!(record.to_bytes()[0], 2);
        }
    }
}

#[test]
fn binds_proof_to_every_record_field() {
    let (_, record) = create_network_with_key(P3, Fixture::with_fixed_keys(5));
    let changes: [fn(&mut KeyRecord); 10] = [
        |record| record.proposal.0[0] ^= 1,
        |record| record.epoch += 1,
        |record| record.scheme = Scheme::P2(record.scheme.committee().unwrap()),
        |record| record.policy = "strict".parse().unwrap(),
        |record| record.rho[0] ^= 1,
        |record| record.t += &manyseal_mldsa::Vector::from_coefficients(&[[1; 256]; 4]).ntt(),
        |record| record.threshold += 1,
        |record| record.members.swap(0, 1),
        |record| record.share_hashes.swap(0, 1),
        |record| {
            let Scheme::P3(committee) = &mut record.scheme else { panic!() };
            committee.mac_key_holders.swap(0, 1);
        },
    ];
    for change in changes {
        let mut altered = record.clone();
        change(&mut altered);
        assert!(matches!(altered.check_proof_if_present(), Err(ProvenanceError::InvalidProof)));
    }
}

#[test]
fn refuses_forged_record_with_missing_copied_or_requested_proof() {
    let (mut network, victim) = create_network_with_key(P3, Fixture::with_fixed_keys(5));
    let fixture = network.fixture.clone();
    // Epoch 2 claims that a scheduled refresh has followed the proposal.
    for epoch in [1, 2] {
        let (document, forged) = forge_record(&fixture, &victim, true);
        let forged = KeyRecord { epoch, ..forged };
        let check = |proof| {
            let record = KeyRecord { proof, ..forged.clone() };
            check_as_client(&fixture, &document, &record, &fixture.charter)
        };
        assert!(matches!(check(None), Err(ProvenanceError::MissingProof)));
        assert!(matches!(check(victim.proof.clone()), Err(ProvenanceError::InvalidProof)));

        // The victim's policy allows μ, so a requester can have it sign the proof's own hash prefix.
        let prefix =
            [b"manyseal proof of possession", &forged.to_possession_statement()[..], &[0; 4]];
        let signature =
            network.sign_with_committee(&victim, Payload::Mu(prefix.concat().try_into().unwrap()));
        assert!(matches!(check(Some(signature)), Err(ProvenanceError::InvalidProof)));
    }
}

#[test]
fn accepts_only_pinned_key_for_legacy_proposal() {
    let (network, victim) = create_network_with_key(P1, Fixture::with_fixed_keys(5));
    let fixture = &network.fixture;
    let (document, record) = forge_record(fixture, &victim, false);
    let check = |legacy_keys| {
        let latest = CharterTerms { legacy_keys, ..fixture.charter.create_next_terms() };
        check_as_client(fixture, &document, &record, &latest)
    };
    let pin_key = |key| Some(BTreeMap::from([(document.proposal_id(), key)]));
    assert!(check(None).is_ok() && check(pin_key(victim.compute_key_id())).is_ok());
    for legacy_keys in [Some(BTreeMap::new()), pin_key(KeyId([1; 32]))] {
        assert!(matches!(check(legacy_keys), Err(ProvenanceError::UnpinnedLegacyKey)));
    }
}

#[test]
fn creates_proof_when_proposal_does_not_require_it() {
    let mut network = Network::from_profile(P1, MlDsa44, 2, 2);
    network.proposal.require_proof = false;
    let record = network.generate_key();
    assert!(record.proof.is_some());
    record.check_proof_if_present().unwrap();
}

/// Every later release must accept this record. Its proposal has `require_proof` and `abandoned`,
/// and its charter has `legacy_keys`.
#[test]
fn decodes_and_verifies_format_2_record() {
    let charter = Charter::from_json(include_str!("format-2/charter.json")).unwrap();
    let document = Document::from_json(include_str!("format-2/proposal.json")).unwrap();
    let (bytes, certificate): (Vec<u8>, Certificate) =
        postcard::from_bytes(include_bytes!("format-2/record-and-certificate.bin")).unwrap();
    let record = KeyRecord::from_bytes(&bytes).unwrap();
    record.check_origin(&document, &certificate, &charter, &charter).unwrap();
    let proposal = Proposal::from_document(&document).unwrap();
    assert!(
        proposal.require_proof && record.proof.is_some() && record.scheme.committee().is_some()
    );
    assert_eq!((record.epoch, proposal.abandoned[0].epoch), (3, 2));
    assert_eq!(charter.legacy_keys.as_ref().map(BTreeMap::len), Some(1));
}
