//! `--rewrite-address`: where to connect instead of the address that a broker advertises.

use std::str::FromStr;

use rmq_blocking::{Address, AddressError};

#[derive(Debug, Clone)]
pub(crate) struct Rewrite {
    /// Without it, every broker is meant.
    from: Option<String>,
    host: String,
    /// Without it, the advertised port stays.
    port: Option<u16>,
}

/// The first rewrite that names the broker decides, and else the first for every broker.
pub(crate) fn apply(rewrites: &[Rewrite], broker: &str, advertised: &Address) -> Address {
    let names = [broker, advertised.host(), &advertised.to_string()];
    let is_named =
        |rewrite: &&Rewrite| rewrite.from.as_deref().is_some_and(|it| names.contains(&it));
    let general = || rewrites.iter().find(|rewrite| rewrite.from.is_none());
    match rewrites.iter().find(is_named).or_else(general) {
        Some(to) => Address::new(&to.host, to.port.unwrap_or(advertised.port())),
        None => advertised.clone(),
    }
}

impl FromStr for Rewrite {
    type Err = AddressError;

    fn from_str(text: &str) -> Result<Self, AddressError> {
        let (from, to) = text.split_once('=').map_or((None, text), |(from, to)| (Some(from), to));
        let (address, has_port) = match to.parse::<Address>() {
            Ok(address) => (address, true),
            Err(error) => (format!("{}:1", to.trim()).parse().map_err(|_| error)?, false),
        };
        let (host, port) = (address.host().to_owned(), has_port.then_some(address.port()));
        Ok(Self { from: from.map(|from| from.trim().to_owned()), host, port })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_broker_is_named_by_its_name_host_or_address() {
        let cases: [(&[&str], _); 7] = [
            (&["localhost"], "localhost:10911"),
            (&["::1"], "[::1]:10911"),
            (&["a=[::1]:7"], "[::1]:7"),
            (&["10.0.0.7=near"], "near:10911"),
            (&["10.0.0.7:10911=near:7"], "near:7"),
            (&["b=near", "10.0.0.7:1=near"], "10.0.0.7:10911"),
            (&["all", "a=own"], "own:10911"),
        ];
        for (options, expected) in cases {
            let rewrites: Vec<_> = options.iter().map(|text| text.parse().unwrap()).collect();
            let address = apply(&rewrites, "a", &Address::new("10.0.0.7", 10911));
            assert_eq!(address.to_string(), expected);
        }
    }
}
