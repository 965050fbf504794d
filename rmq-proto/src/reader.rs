use crate::error::DecodeError;

/// Reads big-endian values from a slice. Errors name the structure being read.
#[derive(Debug, Clone)]
pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    what: &'static str,
}

impl<'a> Reader<'a> {
    #[inline]
    pub(crate) fn new(rest: &'a [u8], what: &'static str) -> Self {
        Self { rest, what }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.rest.len()
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.rest.is_empty()
    }

    #[inline]
    pub(crate) fn bytes(&mut self, len: usize) -> Result<&'a [u8], DecodeError> {
        self.rest.split_off(..len).ok_or_else(|| self.truncated())
    }

    #[inline]
    pub(crate) fn array<const N: usize>(&mut self) -> Result<[u8; N], DecodeError> {
        let (array, rest) = self.rest.split_first_chunk().ok_or_else(|| self.truncated())?;
        self.rest = rest;
        Ok(*array)
    }

    #[inline]
    pub(crate) fn u8(&mut self) -> Result<u8, DecodeError> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u16(&mut self) -> Result<u16, DecodeError> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u32(&mut self) -> Result<u32, DecodeError> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn i32(&mut self) -> Result<i32, DecodeError> {
        self.array().map(i32::from_be_bytes)
    }

    #[inline]
    pub(crate) fn u64(&mut self) -> Result<u64, DecodeError> {
        self.array().map(u64::from_be_bytes)
    }

    /// Bytes behind a 32-bit length.
    #[inline]
    pub(crate) fn long_bytes(&mut self) -> Result<&'a [u8], DecodeError> {
        let len = self.u32()?;
        self.bytes(len as usize)
    }

    /// Text behind a 32-bit length.
    #[inline]
    pub(crate) fn long_text(&mut self) -> Result<&'a str, DecodeError> {
        let len = self.u32()?;
        self.text(len as usize)
    }

    /// Text behind a 16-bit length.
    #[inline]
    pub(crate) fn short_text(&mut self) -> Result<&'a str, DecodeError> {
        let len = self.u16()?;
        self.text(len.into())
    }

    #[inline]
    pub(crate) fn text(&mut self, len: usize) -> Result<&'a str, DecodeError> {
        if len == 0 {
            return Ok("");
        }
        str::from_utf8(self.bytes(len)?).map_err(|error| DecodeError::invalid(self.what, error))
    }

    #[cold]
    fn truncated(&self) -> DecodeError {
        DecodeError::Truncated(self.what)
    }
}
