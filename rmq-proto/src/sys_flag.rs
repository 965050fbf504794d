use crate::compress::Codec;
use crate::error::DecodeError;

/// The bits that tell a broker and a consumer how to treat a message (Java's `MessageSysFlag`).
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct SysFlag(pub i32);

impl SysFlag {
    const COMPRESSED: i32 = 0x1;
    const HALF: i32 = 0x4;
    const TRANSACTION_MASK: i32 = 0xC;
    const CODEC_MASK: i32 = 0x700;
    pub(crate) const BORN_HOST_V6: i32 = 0x10;
    pub(crate) const STORE_HOST_V6: i32 = 0x20;

    /// The flag of a body that `codec` compressed, or of a plain one.
    pub fn for_codec(codec: Option<Codec>) -> Self {
        Self(match codec {
            None => 0,
            // No codec bits: the one spelling of zlib that every version knows.
            Some(Codec::Zlib) => Self::COMPRESSED,
            #[cfg(feature = "lz4")]
            Some(Codec::Lz4) => Self::COMPRESSED | 0x100,
            #[cfg(feature = "zstd")]
            Some(Codec::Zstd) => Self::COMPRESSED | 0x200,
        })
    }

    /// Marks a transaction's half message.
    #[must_use]
    pub fn half(self) -> Self {
        Self(self.0 & !Self::TRANSACTION_MASK | Self::HALF)
    }

    /// Whether this marks a transaction's half message.
    pub fn is_half(self) -> bool {
        self.0 & Self::TRANSACTION_MASK == Self::HALF
    }

    /// The codec that compressed the body, if any did. Fails on one that this build lacks.
    pub fn codec(self) -> Result<Option<Codec>, DecodeError> {
        if self.0 & Self::COMPRESSED == 0 {
            return Ok(None);
        }
        let reason = match self.0 & Self::CODEC_MASK {
            0 | 0x300 => return Ok(Some(Codec::Zlib)),
            #[cfg(feature = "lz4")]
            0x100 => return Ok(Some(Codec::Lz4)),
            #[cfg(not(feature = "lz4"))]
            0x100 => "LZ4 needs the `lz4` feature",
            #[cfg(feature = "zstd")]
            0x200 => return Ok(Some(Codec::Zstd)),
            #[cfg(not(feature = "zstd"))]
            0x200 => "zstd needs the `zstd` feature",
            _ => "its bits name no known codec",
        };
        Err(DecodeError::invalid("codec", reason))
    }
}

/// What became of a transaction's local step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum TransactionState {
    /// It took effect: consumers get the message.
    Commit,
    /// It did not and never will: the broker drops the message.
    Rollback,
    /// Too early to say: the broker asks again later.
    Unknown,
}

impl TransactionState {
    /// The value of the `commitOrRollback` field.
    pub fn code(self) -> i32 {
        match self {
            Self::Commit => 8,
            Self::Rollback => 12,
            Self::Unknown => 0,
        }
    }
}
