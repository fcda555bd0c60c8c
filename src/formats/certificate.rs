//! X.509 certificates in PEM files.

use anyhow::{Context, Result, anyhow, ensure};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use x509_parser::pem::{Pem, parse_x509_pem};

use super::bounded;

/// Room for a distribution's whole bundle of authorities.
pub const MAX_BYTES: usize = 1 << 20;
const MAX_SUBJECT: usize = 300;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Certificate {
    /// Such as `O=system:nodes, CN=system:node:worker-1`.
    pub subject: String,
    pub not_before: Timestamp,
    pub not_after: Timestamp,
    /// True of a root authority, and of the serving certificate that kubelet makes for itself.
    pub self_signed: bool,
    /// SHA-256 of the DER form, in hexadecimal.
    pub fingerprint: String,
}

/// The first certificate in a file, which may hold a key too.
pub fn read(pem: &[u8]) -> Result<Certificate> {
    ensure!(pem.len() <= MAX_BYTES, "the file is over {MAX_BYTES} bytes long");
    let text = String::from_utf8_lossy(pem);
    let mut chain = blocks(&text).map(decode);
    let first = chain.next().context("the file holds no PEM certificate")??;
    let leaf = first.parse_x509().map_err(|error| anyhow!("malformed certificate: {error}"))?;
    // kubelet signs with a throwaway authority, `<host>-ca@<time>`, and appends that to the file.
    let signed_by_throwaway = leaf.issuer().to_string().contains("-ca@")
        && chain.next().and_then(Result::ok).is_some_and(|second| {
            second.parse_x509().is_ok_and(|authority| {
                authority.subject() == leaf.issuer() && authority.subject() == authority.issuer()
            })
        });
    // "Never expires" is written as the last second of 9999, just past jiff's range.
    let time = |seconds| Timestamp::from_second(seconds).unwrap_or(Timestamp::MAX);
    Ok(Certificate {
        subject: bounded(&leaf.subject().to_string(), MAX_SUBJECT),
        not_before: time(leaf.validity().not_before.timestamp()),
        not_after: time(leaf.validity().not_after.timestamp()),
        self_signed: leaf.subject() == leaf.issuer() || signed_by_throwaway,
        fingerprint: Sha256::digest(&first.contents).iter().map(|b| format!("{b:02x}")).collect(),
    })
}

/// The complete certificate blocks of a PEM text, and nothing of what lies between them.
pub(super) fn blocks(text: &str) -> impl Iterator<Item = &str> {
    const BEGIN: &str = "-----BEGIN CERTIFICATE-----";
    const END: &str = "-----END CERTIFICATE-----";
    text.split_inclusive(END).filter_map(|piece| {
        let block = piece.get(piece.rfind(BEGIN)?..)?;
        (!block.strip_prefix(BEGIN)?.strip_suffix(END)?.contains('-')).then_some(block)
    })
}

fn decode(block: &str) -> Result<Pem> {
    let parsed = parse_x509_pem(block.as_bytes());
    parsed.map(|(_, pem)| pem).map_err(|error| anyhow!("malformed PEM: {error}"))
}
