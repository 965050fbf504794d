use std::collections::BTreeMap;
use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use sha1::Sha1;
use zeroize::Zeroizing;

use super::Frame;
use super::binary::FieldWriter;
use super::output::Sink;
use super::payload::{Payload, Raw};

/// An ACL account: an access key and its secret, or for ACL 2.0 a user name and its password.
///
/// The secret and the token are wiped on drop and never shown by `Debug`.
#[derive(Clone)]
pub struct Credentials {
    access_key: String,
    secret_key: Zeroizing<String>,
    security_token: Option<Zeroizing<String>>,
}

impl Credentials {
    pub(crate) const SIGNATURE_FIELD: &str = "Signature";

    /// Credentials with no security token.
    pub fn new(access_key: impl Into<String>, secret_key: impl Into<String>) -> Self {
        Self {
            access_key: access_key.into(),
            secret_key: secret_key.into().into(),
            security_token: None,
        }
    }

    /// Adds the token that a cloud provider issues with temporary keys.
    #[must_use]
    pub fn security_token(mut self, token: impl Into<String>) -> Self {
        self.security_token = Some(token.into().into());
        self
    }

    /// Whether `frame` was signed with these credentials. For mock servers: the comparison does
    /// not take constant time.
    pub fn verify(&self, frame: &Frame<'_>) -> bool {
        let Frame { fields, body, .. } = frame;
        // Java's binary headers hold a send's fields twice, and each is signed once.
        let mut signed: BTreeMap<_, _> = fields.iter().collect();
        signed.remove(Self::SIGNATURE_FIELD);
        let signature = self.sign(signed.into_iter(), &Raw { fields: &[], body });
        fields.get("AccessKey") == Some(&self.access_key)
            && fields.get(Self::SIGNATURE_FIELD) == Some(&signature)
    }

    pub(crate) fn identify(&self, fields: &mut FieldWriter) {
        fields.text("AccessKey", &self.access_key);
        if let Some(token) = &self.security_token {
            fields.text("SecurityToken", token);
        }
    }

    /// HMAC-SHA1 over the field values, ordered by name, and then the body (Java's `AclUtils`).
    pub(crate) fn sign<'a>(
        &self,
        fields: impl Iterator<Item = (&'a str, &'a str)>,
        payload: &impl Payload,
    ) -> String {
        let mut sorted = Vec::with_capacity(24);
        sorted.extend(fields);
        sorted.sort_unstable_by_key(|(name, _)| *name);

        let key = self.secret_key.as_bytes();
        let mut digest = Digest(Hmac::new_from_slice(key).expect("HMAC takes a key of any length"));
        for (_, value) in sorted {
            digest.copy(value.as_bytes());
        }
        payload.body(&mut digest);
        BASE64_STANDARD.encode(digest.0.finalize().into_bytes())
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}

impl<'de> serde::Deserialize<'de> for Credentials {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(serde::Deserialize)]
        #[serde(deny_unknown_fields)]
        struct Plain {
            access_key: String,
            secret_key: String,
            security_token: Option<String>,
        }
        let plain = Plain::deserialize(deserializer)?;
        Ok(Self {
            security_token: plain.security_token.map(Into::into),
            ..Self::new(plain.access_key, plain.secret_key)
        })
    }
}

struct Digest(Hmac<Sha1>);

impl Sink for Digest {
    fn copy(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }
}
