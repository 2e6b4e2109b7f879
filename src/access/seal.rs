//! A source's secret: its file, and the encryption that is done with it.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use anyhow::{Context, Result, ensure};
use aws_lc_rs::aead::{AES_256_GCM, Aad, LessSafeKey, NONCE_LEN, Nonce, UnboundKey};
use aws_lc_rs::hmac;
use base64::Engine as _;
use base64::prelude::BASE64_STANDARD;

use crate::config::Config;
use crate::secret;

const SECRET_LEN: usize = 32;
/// A sealed text is good for at least this long, which is how long a query may go on looking rows up.
const LIFE: Duration = Duration::from_secs(12 * 3600);
/// Within such a period a text is always sealed alike, so processes that have opened it need not do so again.
const PERIOD: Duration = Duration::from_secs(600);

/// `keys/SOURCE` beside the configuration. A source counts as installed once it exists.
pub(crate) struct SecretFile {
    pub(crate) path: PathBuf,
    source: String,
}

impl SecretFile {
    pub(crate) fn of(config: &Config, source: &str) -> Self {
        Self { path: folder(&config.path).join(source), source: source.to_owned() }
    }

    /// The secret before the last change. It is good only for reading the list out of a view that still has it.
    pub(crate) fn previous(&self) -> Self {
        Self { path: self.path.with_added_extension("old"), source: self.source.clone() }
    }

    /// A file that cannot be looked at counts as existing, so that a fault never opens a source.
    pub(crate) fn exists(&self) -> bool {
        !self.path.symlink_metadata().is_err_and(|error| error.kind() == ErrorKind::NotFound)
    }

    /// Whether any source of the configuration at this path has one.
    pub(crate) fn any_exists(config: &Path) -> bool {
        folder(config)
            .read_dir()
            .map_or_else(|error| error.kind() != ErrorKind::NotFound, |mut all| all.next().is_some())
    }

    pub(crate) fn read(&self) -> Result<Seal> {
        let (path, source) = (self.path.display(), &self.source);
        let text = std::fs::read_to_string(&self.path).with_context(|| {
            format!("this host cannot read the secret of `{source}`: copy {path} from a host that has it, and run `clickwit install`")
        })?;
        let secret = unhex(text.trim().as_bytes()).and_then(|bytes| bytes.try_into().ok());
        Ok(Seal::new(source, secret.with_context(|| format!("{path} must hold {SECRET_LEN} bytes in hexadecimal"))?))
    }
}

fn folder(config: &Path) -> PathBuf {
    config.with_file_name("keys")
}

/// A source's secret. All that it encrypts is a nonce, and then AES-256-GCM's output.
pub(crate) struct Seal {
    pub(super) source: String,
    secret: [u8; SECRET_LEN],
}

impl Seal {
    fn new(source: &str, secret: [u8; SECRET_LEN]) -> Self {
        let seal = Self { source: source.to_owned(), secret };
        secret::remember(&seal.secret_text());
        seal
    }

    pub(crate) fn generate(source: &str) -> Result<Self> {
        Ok(Self::new(source, random()?))
    }

    /// The secret as its file and the view have it.
    pub(crate) fn secret_text(&self) -> String {
        hex(&self.secret)
    }

    /// Makes `text` fit to travel through SQL, where the caller could read and change it.
    pub(crate) fn seal(&self, text: &[u8]) -> String {
        self.seal_at(text, SystemTime::now())
    }

    fn seal_at(&self, text: &[u8], now: SystemTime) -> String {
        let end = seconds(now + LIFE).next_multiple_of(PERIOD.as_secs());
        let mut bytes = [&end.to_le_bytes(), text].concat();
        // Only equal texts get the same nonce, and no time is spent on gathering randomness.
        let digest = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &self.secret), &bytes);
        let nonce = *digest.as_ref().first_chunk().expect("a digest is longer than a nonce");
        let (cipher, purpose) = (self.cipher(), Aad::from(self.purpose_of_texts()));
        cipher
            .seal_in_place_append_tag(Nonce::assume_unique_for_key(nonce), purpose, &mut bytes)
            .expect("the text is short enough");
        BASE64_STANDARD.encode([&nonce[..], &bytes].concat())
    }

    /// The text that [`Self::seal`] was given on any host.
    pub(crate) fn unseal(&self, sealed: &[u8]) -> Result<Vec<u8>> {
        let bytes = BASE64_STANDARD.decode(sealed).ok().and_then(|bytes| self.decrypt(bytes, &self.purpose_of_texts()));
        let bytes = bytes.with_context(|| self.mismatch("search"))?;
        let (end, text) = bytes.split_first_chunk().expect("each sealed text begins with its end of life");
        let life = humantime::format_duration(LIFE);
        ensure!(
            seconds(SystemTime::now()) <= u64::from_le_bytes(*end),
            "the search was made more than {life} ago: run the query again"
        );
        Ok(text.to_vec())
    }

    /// Keys have the source's name alone, so a key and a sealed text cannot stand in for each other.
    fn purpose_of_texts(&self) -> String {
        format!("{} search", self.source)
    }

    /// `None` unless this secret encrypted `bytes` for this `purpose`.
    pub(super) fn decrypt(&self, mut bytes: Vec<u8>, purpose: &str) -> Option<Vec<u8>> {
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        Some(self.cipher().open_in_place(Nonce::assume_unique_for_key(*nonce), Aad::from(purpose), rest).ok()?.to_vec())
    }

    pub(super) fn mismatch(&self, what: &str) -> String {
        format!(
            "the {what} was not made with this host's secret: give every host the same keys/{}, and run `clickwit install` on each",
            self.source
        )
    }

    fn cipher(&self) -> LessSafeKey {
        LessSafeKey::new(UnboundKey::new(&AES_256_GCM, &self.secret).expect("the secret has the length of an AES key"))
    }
}

/// What passes through the view is in hexadecimal, since some builds of ClickHouse lack Base64.
pub(super) fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

pub(super) fn unhex(text: &[u8]) -> Option<Vec<u8>> {
    let digit = |at: Option<&u8>| char::from(*at?).to_digit(16);
    text.chunks(2).map(|pair| Some((digit(pair.first())? << 4 | digit(pair.get(1))?) as u8)).collect()
}

pub(super) fn random<const LEN: usize>() -> Result<[u8; LEN]> {
    let mut bytes = [0; LEN];
    aws_lc_rs::rand::fill(&mut bytes).ok().context("the system gives no random numbers")?;
    Ok(bytes)
}

pub(super) fn seconds(time: SystemTime) -> u64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_secs()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_text_opens_only_unchanged_in_time_and_for_its_own_source() {
        let seal = Seal::new("hr", [1; SECRET_LEN]);
        let sealed = seal.seal(b"text").into_bytes();
        assert_eq!(seal.unseal(&sealed).unwrap(), b"text");
        assert!(Seal::new("other", [1; SECRET_LEN]).unseal(&sealed).is_err());
        assert!(Seal::new("hr", [2; SECRET_LEN]).unseal(&sealed).is_err());
        assert!(seal.decrypt(BASE64_STANDARD.decode(&sealed).unwrap(), "hr").is_none());
        assert!(
            crate::fuzz::mutations(&[&sealed]).into_iter().all(|other| other == sealed || seal.unseal(&other).is_err())
        );
        let aged = |age| seal.unseal(seal.seal_at(b"text", SystemTime::now() - age).as_bytes());
        assert!(aged(LIFE - PERIOD).is_ok() && aged(LIFE + 2 * PERIOD).is_err());
    }
}
