//! `rmq-send`, run as a user runs it.

mod check;
mod envelopes;
mod failures;
mod files;
mod input;
mod options;
mod streaming;
mod support;
mod tls;
