//! Given FIPS 204's nonces, a committee's signatures match the NIST ACVP vectors byte for byte.

use manyseal_charter::{Profile, fixture::Fixture};
use manyseal_identity::ProposalId;
use manyseal_mldsa::Level;
use manyseal_testdata::load_acvp_cases;

use crate::{
    CommitteeKeyState, KeyRecord, KeyShare, KeyStore,
    committee::{HostCommand, Progress},
    p3::INJECTED_NONCE_SEED,
    shamir,
    tests::{
        acvp::{decode_secret_key, read_signing_inputs},
        create_seeded_rng,
        network::Network,
    },
};

fn assert_signatures_match_nist_vectors(level: Level) {
    let Some(mut cases) = load_acvp_cases("sigGen") else { return };
    cases.retain(|case| case.get_text("parameterSet").parse() == Ok(level));
    assert_eq!(cases.len(), 120);
    let fixtures =
        [(Profile::P3, Fixture::with_fixed_keys(5)), (Profile::P2, Fixture::with_fixed_keys(3))];
    for (n, case) in cases.iter().enumerate() {
        let (profile, fixture) = &fixtures[usize::from(n % 5 == 4)];
        let proposal = fixture.build_proposal_with_profile(*profile, level, 2 + n % 5 % 4);
        let (key, s1) = decode_secret_key(level, &case.get_bytes("sk"));
        let threshold = proposal.threshold;
        let indices = shamir::collect_indices(&proposal.members);
        let shares =
            shamir::deal_shares(&s1, threshold, &indices, &mut create_seeded_rng(n as u64));
        let record = KeyRecord::from_shares(&proposal, ProposalId([0; 32]), &key, &shares);
        let mut network = Network::from_proposal(fixture.clone(), proposal);
        for (daemon, share) in network.daemons.iter_mut().zip(shares) {
            daemon
                .key_store_mut()
                .create_share(&KeyShare { record: record.clone(), share })
                .unwrap();
        }
        let committee_state = CommitteeKeyState { record: record.clone(), mac_state: None };
        network.daemons.iter_mut().for_each(|daemon| {
            daemon.key_store_mut().store_committee_state(&committee_state).unwrap()
        });

        let (payload, nonce_seed) = read_signing_inputs(case, &key);
        INJECTED_NONCE_SEED.set(Some((nonce_seed, [0; 3])));
        let job = network.create_job(&record, payload);
        network.send_to_enrollers(&HostCommand::Sign(job.clone()));
        (0..indices.len())
            .rev()
            .take(threshold)
            .for_each(|n| network.send_command(n, HostCommand::SendInputShare(job.clone())));
        network.deliver_until(|network| {
            network.iter_progress().any(|(_, progress)| matches!(progress, Progress::Signed { .. }))
        });
        assert!(network.find_signature(&job).unwrap().0 == case.get_bytes("signature"), "{case}");
    }
}

#[test]
fn matches_nist_vectors_at_ml_dsa_44() {
    assert_signatures_match_nist_vectors(Level::MlDsa44);
}

#[test]
fn matches_nist_vectors_at_ml_dsa_65() {
    assert_signatures_match_nist_vectors(Level::MlDsa65);
}

#[test]
fn matches_nist_vectors_at_ml_dsa_87() {
    assert_signatures_match_nist_vectors(Level::MlDsa87);
}
