//! The container formats: DER, PEM (RFC 7468) with any number of blocks, and PKCS#7.

use anyhow::{Context, bail, ensure};
use const_oid::{ObjectIdentifier, db::rfc5911::ID_SIGNED_DATA};
use der::{Decode, Encode, Tag, Tagged, asn1::AnyRef};
use zeroize::Zeroizing;

use crate::{
    asn1::{CONTEXT_0, CONTEXT_1, describe_oid, get_elements},
    keys,
};

const PEM_BEGIN: &str = "-----BEGIN ";

/// The type of a parsed object. The type is determined from the structure, because tools disagree
/// about labels: Microsoft's CA, for example, labels PKCS#7 as `CERTIFICATE`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ObjectKind {
    Certificate,
    Request,
    RevocationList,
    /// A SubjectPublicKeyInfo.
    PublicKey,
    /// PKCS#8. SEC1 and PKCS#1 keys are wrapped in it.
    PrivateKey,
    EncryptedPrivateKey,
    /// A PEM block with this label, whose contents are none of the above.
    Other(String),
}

pub struct DerObject {
    pub kind: ObjectKind,
    pub der: Zeroizing<Vec<u8>>,
}

/// The objects in one file, in their order and without duplicates.
pub struct Bundle {
    objects: Vec<DerObject>,
}

/// Far above the length of any real chain. Selecting a chain's leaf takes quadratic time.
const MAX_OBJECT_COUNT: usize = 1000;

impl ObjectKind {
    /// Returns the PEM label.
    pub fn get_pem_label(&self) -> &str {
        match self {
            Self::Certificate => "CERTIFICATE",
            Self::Request => "CERTIFICATE REQUEST",
            Self::RevocationList => "X509 CRL",
            Self::PublicKey => "PUBLIC KEY",
            Self::PrivateKey => "PRIVATE KEY",
            Self::EncryptedPrivateKey => "ENCRYPTED PRIVATE KEY",
            Self::Other(label) => label,
        }
    }

    pub fn is_private_key(&self) -> bool {
        matches!(self, Self::PrivateKey | Self::EncryptedPrivateKey)
    }
}

/// Returns true if `bytes` start with an ASN.1 SEQUENCE. The long length forms are not valid UTF-8
/// after `0`, and the short form must span the file.
pub fn is_der(bytes: &[u8]) -> bool {
    match bytes {
        [0x30, 0x80..=0x84, ..] => true,
        [0x30, length @ ..0x80, contents @ ..] => {
            contents.get(usize::from(*length)..).is_some_and(|rest| rest.trim_ascii().is_empty())
        }
        _ => false,
    }
}

impl Bundle {
    /// Parses DER, or PEM in UTF-8 or in UTF-16 with a byte order mark. Text outside PEM blocks is
    /// ignored. No error quotes the contents, which may be a private key.
    pub fn from_bytes(bytes: &[u8]) -> anyhow::Result<Self> {
        let mut bundle = Self { objects: Vec::new() };
        if is_der(bytes) {
            bundle.add_der_file(bytes)?;
        } else {
            bundle
                .add_pem_file(&Zeroizing::new(encoding_rs::UTF_8.decode(bytes).0.into_owned()))?;
        }
        Ok(bundle)
    }

    pub fn objects(&self) -> &[DerObject] {
        &self.objects
    }

    /// Returns the DER of every object of `kind`. Fails if the bundle has no such object.
    pub fn get_objects_of_kind(&self, kind: &ObjectKind) -> anyhow::Result<Vec<&[u8]>> {
        let matching = self.objects.iter().filter(|object| object.kind == *kind);
        let matching = Vec::from_iter(matching.map(|object| object.der.as_slice()));
        ensure!(!matching.is_empty(), self.describe_mismatch(kind));
        Ok(matching)
    }

    /// Returns the DER of the only object of `kind`.
    pub fn get_single_object(&self, kind: &ObjectKind) -> anyhow::Result<&[u8]> {
        match self.get_objects_of_kind(kind)?[..] {
            [der] => Ok(der),
            ref all => {
                bail!("expected one {}, but the file contains {}", kind.get_pem_label(), all.len())
            }
        }
    }

    pub(crate) fn describe_mismatch(&self, expected: &ObjectKind) -> String {
        let mut labels =
            Vec::from_iter(self.objects.iter().map(|object| object.kind.get_pem_label()));
        labels.dedup();
        format!(
            "expected {PEM_BEGIN}{}----- or its DER, but the file contains {}",
            expected.get_pem_label(),
            if labels.is_empty() { "an empty PKCS#7 bundle".to_owned() } else { labels.join(", ") }
        )
    }

    fn add_der_file(&mut self, mut remaining: &[u8]) -> anyhow::Result<()> {
        while !remaining.trim_ascii().is_empty() {
            let (value, rest) = decode_value(remaining)?;
            ensure!(
                self.add_value(value)?,
                "the DER is not a key, a certificate, a certificate request or a revocation list"
            );
            remaining = rest;
        }
        Ok(())
    }

    fn add_pem_file(&mut self, text: &str) -> anyhow::Result<()> {
        ensure!(text.contains(PEM_BEGIN), describe_non_pem_text(text));
        ensure!(
            !text.contains("Proc-Type: 4,ENCRYPTED"),
            "the private key uses OpenSSL's legacy PEM encryption; \
             convert it to PKCS#8 with `openssl pkcs8 -topk8 -v2 aes-256-cbc`"
        );
        // The PEM parser treats everything before a blank line as headers.
        let lines = Vec::from_iter(text.lines().map(str::trim).filter(|line| !line.is_empty()));
        let blocks =
            pem::parse_many(Zeroizing::new(lines.join("\n")).as_bytes()).map_err(|error| {
                anyhow::Error::msg(match error {
                    pem::PemError::InvalidData(_) => "a PEM block contains text that is not base64",
                    _ => "a PEM block's BEGIN and END lines do not match",
                })
            })?;
        ensure!(
            blocks.len() == text.matches(PEM_BEGIN).count(),
            "a PEM block has no -----END line; the file may be truncated"
        );
        for block in blocks {
            let label = block.tag().escape_debug().to_string();
            let der = Zeroizing::new(block.into_contents());
            self.add_pem_block(&label, der).with_context(|| format!("the {label} block"))?;
        }
        Ok(())
    }

    fn add_pem_block(&mut self, label: &str, der: Zeroizing<Vec<u8>>) -> anyhow::Result<()> {
        if der.starts_with(&[0x30]) {
            let (value, rest) = decode_value(&der)?;
            if rest.is_empty() && self.add_value(value)? {
                return Ok(());
            }
        }
        let is_standard_label = matches!(
            label,
            "CERTIFICATE" | "CERTIFICATE REQUEST" | "X509 CRL" | "PUBLIC KEY" | "PRIVATE KEY"
        );
        ensure!(!is_standard_label, "the contents are malformed");
        self.add_object(ObjectKind::Other(label.to_owned()), der)
    }

    /// Returns false if `value` has no known structure.
    fn add_value(&mut self, value: AnyRef<'_>) -> anyhow::Result<bool> {
        use Tag::{BitString, Integer, ObjectIdentifier, OctetString, Sequence};
        let elements = get_elements(value).context("the DER is malformed")?;
        let original = Zeroizing::new(value.to_der()?);
        let (kind, der) = match get_tags(&elements)[..] {
            [Sequence, Sequence, BitString] => (classify_signed_body(elements[0])?, original),
            [Sequence, BitString] => (ObjectKind::PublicKey, original),
            [Sequence, OctetString] => (ObjectKind::EncryptedPrivateKey, original),
            [Integer, Sequence, OctetString, ..] => (ObjectKind::PrivateKey, original),
            [Integer, OctetString, ..] => {
                (ObjectKind::PrivateKey, keys::wrap_sec1(&original, &elements)?)
            }
            [Integer, Integer, Integer, Integer, Integer, Integer, Integer, Integer, Integer] => {
                (ObjectKind::PrivateKey, keys::wrap_pkcs1(&original)?)
            }
            [ObjectIdentifier, CONTEXT_0] => {
                self.add_pkcs7(elements[0].decode_as()?, elements[1]).context("PKCS#7")?;
                return Ok(true);
            }
            [Integer, Sequence] | [Integer, Sequence, Sequence] => {
                bail!("the file is PKCS#12 (.p12 or .pfx); convert it to PEM with `openssl pkcs12`")
            }
            _ => return Ok(false),
        };
        self.add_object(kind, der)?;
        Ok(true)
    }

    /// Adds the certificates and revocation lists of a SignedData (RFC 5652, section 5.1).
    fn add_pkcs7(
        &mut self,
        content_type: ObjectIdentifier,
        content: AnyRef<'_>,
    ) -> anyhow::Result<()> {
        ensure!(
            content_type == ID_SIGNED_DATA,
            "content type {} contains no certificates",
            describe_oid(content_type)
        );
        for field in get_elements(AnyRef::from_der(content.value())?)? {
            let kind = match field.tag() {
                CONTEXT_0 => ObjectKind::Certificate,
                CONTEXT_1 => ObjectKind::RevocationList,
                _ => continue,
            };
            for element in
                get_elements(field)?.iter().filter(|element| element.tag() == Tag::Sequence)
            {
                self.add_object(kind.clone(), element.to_der()?.into())?;
            }
        }
        Ok(())
    }

    fn add_object(&mut self, kind: ObjectKind, der: Zeroizing<Vec<u8>>) -> anyhow::Result<()> {
        if !self.objects.iter().any(|object| object.der == der) {
            self.objects.push(DerObject { kind, der });
        }
        ensure!(
            self.objects.len() <= MAX_OBJECT_COUNT,
            "the file contains more than {MAX_OBJECT_COUNT} objects"
        );
        Ok(())
    }
}

/// Returns the first value in `der`, and the bytes after it.
fn decode_value(der: &[u8]) -> anyhow::Result<(AnyRef<'_>, &[u8])> {
    ensure!(
        !der.starts_with(&[0x30, 0x80]),
        "the encoding is BER with indefinite lengths, as in some PKCS#7 and PKCS#12 files; \
         convert it to PEM with `openssl pkcs7 -print_certs` or `openssl pkcs12`"
    );
    AnyRef::from_der_partial(der).context("the DER is truncated or malformed")
}

fn get_tags(elements: &[AnyRef<'_>]) -> Vec<Tag> {
    elements.iter().map(Tagged::tag).collect()
}

fn classify_signed_body(body: AnyRef<'_>) -> anyhow::Result<ObjectKind> {
    let tags = get_tags(&get_elements(body).context("the DER is malformed")?);
    let has_time = tags.iter().any(|tag| matches!(tag, Tag::UtcTime | Tag::GeneralizedTime));
    Ok(match tags.len() {
        _ if has_time => ObjectKind::RevocationList,
        ..=4 => ObjectKind::Request,
        _ => ObjectKind::Certificate,
    })
}

/// Returns the error message for `text` that contains no PEM block.
fn describe_non_pem_text(text: &str) -> &'static str {
    match text.trim() {
        "" => "the file is empty",
        text if text.starts_with('{') => "the file is JSON, such as a JWK; give PEM or DER",
        text if text.starts_with("ssh-") || text.starts_with("ecdsa-sha2-") => {
            "the file is an OpenSSH public key; give PEM or DER"
        }
        text if text.contains("B\0E\0G\0I\0N") => {
            "the file is PEM in UTF-16 without a byte order mark; save it as UTF-8"
        }
        text if text.contains("BEGIN ") => {
            "a PEM block must start with five ASCII hyphens and BEGIN; an editor may have changed them"
        }
        _ => "the file is not DER, and has no -----BEGIN line of a PEM block",
    }
}
