//! The next step after an error, in terms of this command's options.

use std::{io, slice};

use rmq_blocking::{Attempt, Error, Failure, InvalidMessage, Waiting};

pub(crate) const TOO_LONG: &str =
    "raise --max-body-size if the brokers' maxMessageSize allows more";

pub(crate) const MAYBE_STORED: &str =
    "a message whose outcome is unknown may be stored, so sending it again can make a duplicate";

pub(crate) const ENVELOPE: &str = "--envelope takes one JSON object on each line, such as \
    {\"body\":\"hello\",\"tag\":\"new\"}; `jq -c '.[]'` makes that of an array";

pub(crate) const ADVERTISED_ADDRESS: &str = "a broker tells the name servers its own address; if \
    that is a container's or a private one, set the broker's brokerIP1 or use --rewrite-address";

/// Each piece of advice that applies, once.
pub(crate) fn on(error: &Error, earlier: &[Attempt]) -> impl Iterator<Item = &'static str> + use<> {
    let own = match error {
        Error::NoNameServer { attempts } => attempts,
        Error::Failed(attempt) => slice::from_ref(&**attempt),
        _ => &[],
    };
    let mut advice: Vec<_> = earlier.iter().chain(own).filter_map(on_attempt).collect();
    advice.extend(on_cause(error));
    advice.sort_unstable();
    advice.dedup();
    advice.into_iter()
}

pub(crate) fn is_unconnected(attempt: &Attempt) -> bool {
    matches!(attempt.failure(), Failure::Connect(_) | Failure::Connecting)
}

fn on_attempt(attempt: &Attempt) -> Option<&'static str> {
    Some(match attempt.failure() {
        _ if attempt.doubts_advertised_address() => ADVERTISED_ADDRESS,
        Failure::Connect(error) if error.kind() == io::ErrorKind::InvalidData => {
            "check that the server speaks TLS; --tls-ca names its authority, --tls-server-name the \
             name in its certificate, and --tls-cert a certificate for this client"
        }
        Failure::Connect(error) if is_out_of_descriptors(error) => {
            "raise the limit on open files, as with `ulimit -n`"
        }
        _ if attempt.broker().is_some() => return None,
        Failure::Connect(_) | Failure::Connecting => {
            "check --name-server or NAMESRV_ADDR: name servers usually listen on port 9876"
        }
        Failure::Disconnected(_) | Failure::Silent => {
            "check that --name-server is a name server's port, and whether it needs --tls or \
             --tls-cert"
        }
        _ => return None,
    })
}

fn on_cause(error: &Error) -> Option<&'static str> {
    Some(match error {
        Error::Discovery(_) => "check that --discovery-url answers with a list of host:port",
        Error::TopicNotFound { .. } => {
            "check --topic and --namespace, or create the topic with `mqadmin updateTopic`"
        }
        Error::NoWritableQueue { .. } => "look at the topic's brokers with `mqadmin topicRoute`",
        Error::UnknownQueue(_) => "--check lists the brokers and queues that --queue can name",
        Error::Authentication(_) => {
            "set RMQ_ACCESS_KEY and RMQ_SECRET_KEY to an account that may publish to this topic"
        }
        Error::TimersUnsupported { .. } => "use --delay-level instead of --delay",
        Error::TimedOut(Waiting::Response | Waiting::Turn | Waiting::Room) => {
            "if the cluster is up but slow or far away, raise --timeout"
        }
        Error::NotDurable(_) => {
            "a message that is stored but not durable need not be sent again; check the broker's \
             disk and replicas"
        }
        Error::Invalid(InvalidMessage::WrongType { .. }) => {
            "match the topic's message.type: FIFO needs --message-group, DELAY needs --delay or \
             --delay-level, and NORMAL takes none of them"
        }
        Error::Invalid(InvalidMessage::TooLarge { what: "a body size", .. }) => TOO_LONG,
        _ => return None,
    })
}

fn is_out_of_descriptors(error: &io::Error) -> bool {
    const EMFILE: i32 = 24;
    cfg!(unix) && error.raw_os_error() == Some(EMFILE)
}
