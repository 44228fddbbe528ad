//! Signs X.509 structures through the appliance, and writes the result.

use std::path::Path;

use anyhow::ensure;
use der::{
    Decode, Encode,
    asn1::{Any, BitString},
};
use manyseal_charter::MAX_MESSAGE_LEN;
use manyseal_identity::to_pem;
use manyseal_pkix::{Bundle, ObjectKind, SignedStructure, is_der};
use x509_cert::{AlgorithmIdentifier, SubjectPublicKeyInfo};

use crate::{
    output::OutputArgs,
    requester::{self, Requester},
    settings::Settings,
};

#[derive(clap::Args)]
#[group(id = "signing")]
pub struct SigningArgs {
    #[command(flatten)]
    output: OutputArgs,
    /// Write DER, not PEM
    #[arg(long)]
    der: bool,
    #[command(flatten)]
    pub request: requester::RequestArgs,
}

pub struct X509Signer<'a> {
    /// The key's SubjectPublicKeyInfo.
    pub public_key: Any,
    /// RFC 9881 uses the same algorithm identifier for a key and its signatures.
    pub algorithm: AlgorithmIdentifier,
    requester: Requester<'a>,
    options: &'a SigningArgs,
}

impl<'a> X509Signer<'a> {
    pub fn new(options: &'a SigningArgs, settings: &'a Settings) -> anyhow::Result<Self> {
        let requester = Requester::new(&options.request, settings)?;
        let public_key = Any::from_der(&requester.public_key.to_der())?;
        let algorithm = public_key.decode_as::<SubjectPublicKeyInfo>()?.algorithm;
        Ok(Self { public_key, algorithm, requester, options })
    }

    /// Signs `body`, the DER of a structure of `kind`. `--out` may name the existing file `replaceable`.
    pub fn sign_and_write(
        &self,
        kind: &ObjectKind,
        body: Vec<u8>,
        replaceable: Option<&Path>,
    ) -> anyhow::Result<()> {
        ensure!(body.len() <= MAX_MESSAGE_LEN, "the structure to sign exceeds 1 MiB");
        let mut writes_der = self.options.der;
        if let Some(path) = replaceable.filter(|path| self.options.output.has_path(path)) {
            let replaced = fs_err::read(path)?;
            ensure!(
                Bundle::from_bytes(&replaced)?.objects().len() == 1,
                "{} contains other objects, which replacing it would delete; give another --out",
                path.display()
            );
            writes_der |= is_der(&replaced);
        }
        self.options.output.write_result(replaceable, || {
            let signed = SignedStructure {
                body: Any::from_der(&body)?,
                algorithm: Any::encode_from(&self.algorithm)?,
                signature: BitString::from_bytes(&self.requester.sign_message(body)?)?,
            };
            let der = signed.to_der()?;
            Ok(if writes_der { der } else { to_pem(kind.get_pem_label(), &der).into() })
        })
    }
}
