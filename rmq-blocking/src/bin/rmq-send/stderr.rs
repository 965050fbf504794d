//! Lines for the user.

use std::fmt::Display;
use std::io::{self, Write};

/// `eprintln!`, but for the panic when standard error is closed.
pub(crate) fn say(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}
