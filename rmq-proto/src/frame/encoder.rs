use super::binary::{self, FieldWriter};
use super::output::{Output, Sink};
use super::payload::Payload;
use super::sign::Credentials;
use super::{Format, Head, json};
use crate::code::Version;

/// Writes frames into an [`Output`], and signs them when it has credentials.
#[derive(Debug)]
pub struct Encoder {
    format: Format,
    version: Version,
    credentials: Option<Credentials>,
    common: FieldWriter,
    fields: FieldWriter,
}

impl Default for Encoder {
    fn default() -> Self {
        Self::new(Format::default(), Version::V5_3_3)
    }
}

impl Encoder {
    /// An encoder that writes `format` and announces `version`.
    pub fn new(format: Format, version: Version) -> Self {
        Self {
            format,
            version,
            credentials: None,
            common: FieldWriter::default(),
            fields: FieldWriter::default(),
        }
    }

    /// The fields that every frame from now on starts with.
    pub fn common_fields(&mut self) -> &mut FieldWriter {
        &mut self.common
    }

    /// Signs every frame from now on with `credentials`.
    pub fn set_credentials(&mut self, credentials: Option<Credentials>) {
        self.credentials = credentials;
    }

    /// Appends one frame to `out`. The caller keeps it within
    /// [`MAX_FRAME_SIZE`](super::MAX_FRAME_SIZE).
    #[inline(always)]
    pub fn encode(&mut self, head: Head<'_>, payload: &impl Payload, out: &mut Output) {
        self.fields.reset_to(&self.common);
        payload.fields(&mut self.fields);
        if let Some(credentials) = &self.credentials {
            credentials.identify(&mut self.fields);
            let signature = credentials.sign(self.fields.iter(), payload);
            self.fields.text(Credentials::SIGNATURE_FIELD, &signature);
        }

        let len_before = out.len();
        let start = out.copied.len();
        out.copy(&[0; 8]);
        match self.format {
            Format::Binary => binary::encode(&head, self.version, &self.fields, &mut out.copied),
            Format::Json => json::encode(&head, self.version, &self.fields, &mut out.copied),
        }
        let header_len = (out.copied.len() - start - 8) as u32;
        payload.body(out);

        let frame_len = (out.len() - len_before - 4) as u32;
        let prefix = &mut out.copied[start..start + 8];
        prefix[..4].copy_from_slice(&frame_len.to_be_bytes());
        prefix[4..].copy_from_slice(&header_len.to_be_bytes());
        prefix[4] = self.format as u8;
    }
}
