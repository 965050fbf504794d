use super::binary::FieldWriter;
use super::output::Sink;

/// The fields and body of one kind of frame.
pub trait Payload {
    /// Adds the header's fields.
    fn fields(&self, _fields: &mut FieldWriter) {}

    /// Writes the body. Called twice, with the same result, when the frame is signed.
    fn body(&self, _sink: &mut impl Sink) {}
}

/// No fields and no body.
impl Payload for () {}

/// Any fields and any body, for frames that have no type of their own.
#[derive(Clone, Copy, Default)]
pub struct Raw<'a> {
    /// Names and values.
    pub fields: &'a [(&'a str, &'a str)],
    /// The frame's body.
    pub body: &'a [u8],
}

impl std::fmt::Debug for Raw<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Raw").field("body_len", &self.body.len()).finish_non_exhaustive()
    }
}

impl Payload for Raw<'_> {
    fn fields(&self, fields: &mut FieldWriter) {
        for (name, value) in self.fields {
            fields.text(name, value);
        }
    }

    fn body(&self, sink: &mut impl Sink) {
        sink.copy(self.body);
    }
}
