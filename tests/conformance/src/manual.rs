//! Makes every Rust snippet of the manual a documentation test.

macro_rules! pages {
    ($($name:ident: $path:literal,)*) => {
        $(#[doc = include_str!(concat!("../../../", $path))] mod $name {})*
    };
}

pages! {
    readme: "README.md",
    architecture: "docs/architecture.md",
    coming_from_java: "docs/coming-from-java.md",
    configuration: "docs/configuration.md",
    examples: "docs/examples.md",
    fuzzing: "docs/fuzzing.md",
    guarantees: "docs/guarantees.md",
    performance: "docs/performance.md",
    rmq_send: "docs/rmq-send.md",
    runtimes: "docs/runtimes.md",
    sending: "docs/sending.md",
    testing: "docs/testing.md",
    transactions: "docs/transactions.md",
    troubleshooting: "docs/troubleshooting.md",
    visibility: "docs/visibility.md",
}
