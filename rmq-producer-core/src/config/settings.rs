//! A [`Config`] that has been checked, with what follows from it.

use std::fmt::Debug;
use std::ops::{Deref, RangeInclusive};
use std::time::Duration;

use rmq_proto::{Address, name, properties};
use smol_str::SmolStr;

use super::limits::MAX_DURATION;
use super::{Config, Trace};
use crate::error::ConfigError;

#[derive(Debug)]
pub(crate) struct Settings {
    config: Config,
    pub(crate) name_server_list: Vec<Address>,
    /// The group with its namespace.
    pub(crate) wire_group: SmolStr,
    pub(crate) client_id: String,
}

impl Settings {
    pub(crate) fn new(mut config: Config, random: u64) -> Result<Self, ConfigError> {
        check_numbers(&config)?;
        let name_server_list = match &config.discovery_url {
            Some(_) if config.name_servers.trim().is_empty() => Vec::new(),
            _ => Address::parse_list(&config.name_servers)
                .map_err(|error| ConfigError::new("name_servers", error))?,
        };
        // An unset environment variable or form field arrives as empty text.
        let Config { namespace, namespace_v2, unit_name, zone, .. } = &mut config;
        for text in [namespace, namespace_v2, unit_name, zone] {
            text.take_if(|text| text.is_empty());
        }
        if let Some((url, unit)) = config.discovery_url.as_mut().zip(config.unit_name.as_ref()) {
            *url = url_for_unit(url.trim(), unit)?;
        }
        if config.namespace.is_none() {
            config.namespace =
                name_server_list.iter().find_map(Address::instance_id).map(Into::into);
        }

        let mut client_id = format!("{}@{random:016X}", config.instance_name);
        client_id.extend(config.unit_name.iter().flat_map(|unit| ["@", unit]));
        let mut settings =
            Self { config, name_server_list, wire_group: SmolStr::default(), client_id };
        settings.wire_group = settings.wire_name(&settings.group.as_str().into());
        settings.check_names()?;
        Ok(settings)
    }

    /// `name` as servers know it.
    #[inline(always)]
    pub(crate) fn wire_name(&self, name: &SmolStr) -> SmolStr {
        match &self.namespace {
            Some(namespace) => name::wrap(namespace, name).into(),
            None => name.clone(),
        }
    }

    /// `name` as the user knows it.
    pub(crate) fn bare_name(&self, name: &str) -> SmolStr {
        match &self.namespace {
            Some(namespace) => name::unwrap(namespace, name).into(),
            None => name.into(),
        }
    }

    /// The port to connect to for a broker that listens on `port`.
    pub(crate) fn broker_port(&self, port: u16) -> u16 {
        if self.vip_channel { port.saturating_sub(2) } else { port }
    }

    fn check_names(&self) -> Result<(), ConfigError> {
        if let Some(namespace) = &self.namespace {
            name::check_group(namespace).map_err(|error| ConfigError::new("namespace", error))?;
        }
        for group in [self.group.as_str(), &self.wire_group] {
            name::check_group(group).map_err(|error| ConfigError::new("group", error))?;
        }
        if let Trace::Topic(topic) = &self.trace {
            name::check_topic(topic).map_err(|error| ConfigError::new("trace", error))?;
        }
        let texts = [
            ("instance_name", Some(&self.instance_name)),
            ("unit_name", self.unit_name.as_ref()),
            ("namespace_v2", self.namespace_v2.as_ref()),
            ("zone", self.zone.as_ref()),
        ];
        for (setting, text) in texts {
            if text.is_some_and(|text| text.len() > 255 || properties::has_separator(text)) {
                return Err(ConfigError::new(
                    setting,
                    "it is over 255 bytes or holds a control byte",
                ));
            }
        }
        Ok(())
    }
}

impl Config {
    /// A setting that is made, and that only a driver can honour.
    pub(crate) fn driver_setting(&self) -> Option<&'static str> {
        let settings = [
            #[cfg(feature = "tls")]
            ("tls", self.tls.is_some()),
            #[cfg(feature = "driver")]
            ("rewrite_address", self.rewrite_address.is_some()),
            #[cfg(feature = "driver")]
            ("dialer", self.dialer.is_some()),
            #[cfg(feature = "driver")]
            ("credentials_provider", self.credentials_provider.is_some()),
        ];
        settings.into_iter().find_map(|(name, is_set): (_, bool)| is_set.then_some(name))
    }

    /// The compression level that is in effect.
    pub(crate) fn level(&self) -> u8 {
        self.compression_level.unwrap_or(self.codec.default_level())
    }
}

impl Deref for Settings {
    type Target = Config;

    fn deref(&self) -> &Config {
        &self.config
    }
}

/// A unit's list is beside the common one, as in Java's `DefaultTopAddressing`.
fn url_for_unit(url: &str, unit: &str) -> Result<String, ConfigError> {
    let (base, query) = url.split_once('?').unwrap_or((url, ""));
    // With no path, the unit's name would become part of the host's.
    if base.matches('/').count() < 3 {
        return Err(ConfigError::new("discovery_url", "with a unit name it needs a path"));
    }
    let separator = if query.is_empty() { "" } else { "&" };
    Ok(format!("{base}-{unit}?nofix=1{separator}{query}"))
}

fn check_numbers(config: &Config) -> Result<(), ConfigError> {
    const MOMENT: Duration = Duration::from_millis(1);
    within("timeout", config.timeout, MOMENT..=MAX_DURATION)?;
    within("attempt_timeout", config.attempt_timeout.unwrap_or(MOMENT), MOMENT..=MAX_DURATION)?;
    within("linger", config.linger, Duration::ZERO..=config.timeout / 2)?;
    within("discovery_interval", config.discovery_interval, MOMENT..=MAX_DURATION)?;
    within("route_refresh_interval", config.route_refresh_interval, MOMENT..=MAX_DURATION)?;
    within("heartbeat_interval", config.heartbeat_interval, MOMENT..=Duration::from_secs(100))?;
    within("max_attempts", config.max_attempts, 1..=u8::MAX)?;
    // Even the smallest entries then stay under a batch's limit of 32,767.
    within("max_merge_bytes", config.max_merge_bytes, 1..=1 << 20)?;
    within("max_held_messages", config.max_held_messages, 1..=1 << 30)?;
    within("max_held_bytes", config.max_held_bytes, 1..=usize::MAX)?;
    within("max_body_size", config.max_body_size, 1..=15 << 20)?;
    within("max_concurrent_checks", config.max_concurrent_checks, 1..=256)?;
    within("check_timeout", config.check_timeout, MOMENT..=MAX_DURATION)?;
    within("new_topic_queues", config.new_topic_queues, 1..=1024)?;
    let level = config.level();
    within("compression_level", level, config.codec.levels())
}

fn within<T: PartialOrd + Debug>(
    setting: &'static str,
    value: T,
    range: RangeInclusive<T>,
) -> Result<(), ConfigError> {
    if range.contains(&value) {
        return Ok(());
    }
    let (min, max) = range.into_inner();
    Err(ConfigError::new(setting, format!("{value:?} is not between {min:?} and {max:?}")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cloud_endpoint_names_the_namespace_unless_one_is_set() {
        let config = Config::new("shop", "http://MQ_INST_1_x.mq.test:8080");
        let group = |config| Settings::new(config, 0).unwrap().wire_group;
        assert_eq!(group(config.clone()), "MQ_INST_1_x%shop");
        assert_eq!(group(config.namespace("own")), "own%shop");
    }

    #[test]
    fn a_unit_goes_between_the_path_and_the_query() {
        let url = |url| url_for_unit(url, "east").unwrap();
        assert_eq!(url("http://ns.test/list"), "http://ns.test/list-east?nofix=1");
        assert_eq!(url("http://ns.test/list?a=b"), "http://ns.test/list-east?nofix=1&a=b");
    }
}
