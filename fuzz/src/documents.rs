//! Fuzz targets for signed, stored and attested documents.

use std::sync::LazyLock;

use manyseal_api::Receipt;
use manyseal_attestation::{
    Binding, Evidence, ExpectedClaims, Sigstruct, simulated::SimulatedPlatform,
};
use manyseal_charter::{
    Approval, Charter, CharterTerms, Document, DocumentKind, Payload, Proposal, Request,
    VoteChoice,
    fixture::{Authenticator, Fixture, assign_daemons, parse_name},
};
use manyseal_identity::{
    Algorithm, Digest, Fingerprint, KeyId, Passkey, RequestId, SigningKey, Statement, VerifyingKey,
    base64::Base64,
};
use manyseal_mldsa::{FullPublicKey, Level, PublicKey};
use manyseal_policy::{PolicySet, Rules};
use manyseal_testbed::create_appliance;
use manyseal_threshold::KeyRecord;

use crate::Parser;

pub static FIXTURE: LazyLock<Fixture> = LazyLock::new(|| Fixture::with_fixed_keys(3));
static PLATFORM: LazyLock<SimulatedPlatform> =
    LazyLock::new(|| SimulatedPlatform::new_random().unwrap());
static EVIDENCE: LazyLock<Evidence> = LazyLock::new(|| {
    let binding = Binding { channel_key: Fingerprint([1; 32]), nonce: Digest([2; 32]) };
    PLATFORM.create_evidence(&binding, FIXTURE.now).unwrap()
});
static PASSKEY: LazyLock<(Authenticator, Passkey)> =
    LazyLock::new(|| Authenticator::register_passkey("https://seal.example.com", false));

/// A document's body is base64-encoded, so the input is also parsed as a decoded body.
pub const CHARTER: Parser = Parser {
    name: "charter",
    parse: |bytes| {
        let wrap_body =
            |kind| Document { kind, body: Base64(bytes.into()), ..FIXTURE.document.clone() };
        let documents = Document::from_json(bytes)
            .into_iter()
            .chain([DocumentKind::Charter, DocumentKind::Proposal].map(wrap_body));
        let parse_results = documents.map(|document| {
            Charter::from_document(&document).ok();
            let terms = CharterTerms::from_document(&document)
                .map(|terms| manyseal_policy::diff_charters(&FIXTURE.charter, &terms));
            terms.is_ok() || Proposal::from_document(&document).is_ok()
        });
        parse_results.max()?.then_some(())
    },
    create_samples: || {
        let proposal = FIXTURE.endorse_proposal(&FIXTURE.build_proposal(Level::MlDsa44, 2));
        vec![proposal.to_json().into(), proposal.body.0, FIXTURE.document.body.0.clone()]
    },
};

pub const RULES: Parser = Parser {
    name: "rules",
    parse: |bytes| {
        let text = str::from_utf8(bytes).ok()?;
        Rules::parse(text).ok()?;
        let mut terms = FIXTURE.charter.create_next_terms();
        terms.policies.get_mut("open")?.rules = Some(text.into());
        assign_daemons(&mut terms);
        manyseal_policy::check_rules(&terms, None).ok()?;
        let policy_set = PolicySet::new(FIXTURE.clone().with_rules(text, assign_daemons).charter);
        let payment = Payload::Message { message: br#"{"amount": 5}"#.into(), context: Vec::new() };
        let request =
            Request::parse(FIXTURE.build_request_params(KeyId([1; 32]), payment).to_bytes())
                .ok()?;
        policy_set.dry_run(&request, &parse_name("open"), FIXTURE.now).ok().map(drop)
    },
    create_samples: || {
        let rules = r#"@id("small") permit (principal, action, resource)
            when { resource.fields.amount <= 1000 && context.approvals.everyone >= 2 && context.waited >= duration("1m") };
            forbid (principal, action, resource) when { context.rejections.everyone > 0 };"#;
        vec![rules.into()]
    },
};

/// The input is also parsed as the contents of a PEM block.
pub const KEY: Parser = Parser {
    name: "key",
    parse: |bytes| {
        let blocks =
            ["PUBLIC KEY", "PRIVATE KEY"].map(|tag| pem::encode(&pem::Pem::new(tag, bytes)));
        let parse_results = blocks.iter().map(String::as_bytes).chain([bytes]).flat_map(|text| {
            [
                VerifyingKey::from_pem(text).is_ok(),
                SigningKey::from_pem(text).is_ok(),
                PublicKey::from_pem(text).is_ok(),
                FullPublicKey::from_private_pem(text).is_ok(),
            ]
        });
        parse_results.max()?.then_some(())
    },
    create_samples: || {
        let keys =
            [Algorithm::MlDsa44, Algorithm::Ed25519, Algorithm::P256].map(SigningKey::new_random);
        let list_encodings = |key: &SigningKey| {
            [key.as_pkcs8(), key.verifying_key().as_der(), key.to_pem().as_bytes()].map(Vec::from)
        };
        keys.iter().flat_map(list_encodings).collect()
    },
};

pub const RECORD: Parser = Parser {
    name: "record",
    parse: |bytes| {
        let record = KeyRecord::from_bytes(bytes).ok()?;
        assert_eq!(record.to_bytes(), bytes, "a record has one encoding");
        record.compute_key_id();
        record.check_proof_if_present().ok();
        Some(())
    },
    create_samples: || {
        let mut appliance = create_appliance(2, 0);
        vec![appliance.create_key(appliance.fixture.build_proposal(Level::MlDsa44, 2)).to_bytes()]
    },
};

/// The input is also used as the client data and the authenticator data of a WebAuthn assertion.
pub const APPROVAL: Parser = Parser {
    name: "approval",
    parse: |bytes| {
        let statement = || Statement::Login(Digest([1; 32]));
        let (authenticator, passkey) = &*PASSKEY;
        let mut proofs = [(); 2].map(|()| authenticator.create_proof(statement()));
        proofs[0].webauthn.as_mut()?.client_data = Base64(bytes.into());
        proofs[1].webauthn.as_mut()?.authenticator_data = Base64(bytes.into());
        for proof in proofs.iter() {
            _ = passkey.verify_proof(statement(), proof);
        }
        let approval = serde_json::from_slice(bytes)
            .is_ok_and(|approval: Approval| approval.is_within_limits());
        (approval || serde_json::from_slice::<Passkey>(bytes).is_ok()).then_some(())
    },
    create_samples: || {
        let approval = PASSKEY.0.sign_vote("ana", RequestId([1; 32]), VoteChoice::Approve);
        vec![serde_json::to_vec(&approval).unwrap(), serde_json::to_vec(&PASSKEY.1).unwrap()]
    },
};

/// The input is parsed as a quote, as collateral and as a SIGSTRUCT.
pub const QUOTE: Parser = Parser {
    name: "quote",
    parse: |bytes| {
        Sigstruct::from_bytes(bytes).ok();
        let evidence = match str::from_utf8(bytes) {
            Ok(collateral) => Evidence { collateral: collateral.into(), ..EVIDENCE.clone() },
            Err(_) => Evidence { quote: Base64(bytes.into()), ..EVIDENCE.clone() },
        };
        PLATFORM
            .create_policy()
            .appraise_evidence(&evidence, ExpectedClaims::default(), FIXTURE.now)
            .enclave
            .map(drop)
    },
    create_samples: || vec![EVIDENCE.quote.0.clone(), EVIDENCE.collateral.clone().into()],
};

pub const RECEIPT: Parser = Parser {
    name: "receipt",
    parse: |bytes| {
        let receipt: Receipt = serde_json::from_slice(bytes).ok()?;
        manyseal_audit::check_receipt(&receipt, receipt.charters.first()?.charter_hash(), None)
            .ok()
            .map(drop)
    },
    create_samples: || {
        let compressed = include_bytes!("../../cli/tests/appliance/format-1.receipt.gz");
        vec![std::io::read_to_string(flate2::read::GzDecoder::new(&compressed[..])).unwrap().into()]
    },
};
