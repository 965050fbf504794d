use serde_json::{Value, json};

use crate::{Cluster, Result};

/// An account on a cluster with [`Builder::acl`](crate::Builder::acl).
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Account {
    /// The access key, or user name.
    pub access_key: &'static str,
    /// The secret key, or password.
    pub secret_key: &'static str,
}

impl Account {
    /// May publish to any topic, and do nothing else.
    pub const PUBLISHER: Self = Self { access_key: "example-key", secret_key: "example-secret" };
    /// May publish only to the topic given to [`Builder::acl`](crate::Builder::acl).
    pub const LIMITED: Self = Self { access_key: "limited-key", secret_key: "limited-secret" };
    /// May do anything. The Java peer uses it.
    pub const ADMIN: Self = Self { access_key: "admin-key", secret_key: "admin-secret" };

    /// Its keys as servers read them, in JSON, which is also YAML.
    pub(crate) fn credentials(self) -> String {
        json!({"accessKey": self.access_key, "secretKey": self.secret_key}).to_string()
    }

    fn yaml(self, rights: &str) -> String {
        let (key, secret) = (self.access_key, self.secret_key);
        format!("- {{accessKey: {key}, secretKey: {secret}, {rights}}}\n")
    }
}

/// The `plain_acl.yml` of ACL 1.0.
pub(crate) fn accounts_file(limited_topic: &str) -> String {
    let limited = format!("defaultTopicPerm: DENY, topicPerms: ['{limited_topic}=PUB']");
    [
        "accounts:\n".to_owned(),
        Account::ADMIN.yaml("admin: true, defaultTopicPerm: PUB|SUB, defaultGroupPerm: PUB|SUB"),
        Account::PUBLISHER.yaml("defaultTopicPerm: PUB"),
        Account::LIMITED.yaml(&limited),
    ]
    .concat()
}

/// The broker settings of ACL 2.0.
pub(crate) fn broker_settings() -> String {
    let (key, secret) = (Account::ADMIN.access_key, Account::ADMIN.secret_key);
    let user = json!({"username": key, "password": secret});
    let credentials = Account::ADMIN.credentials();
    let package = "org.apache.rocketmq.auth";
    format!(
        "authenticationEnabled=true
authenticationMetadataProvider={package}.authentication.provider.LocalAuthenticationMetadataProvider
authorizationEnabled=true
authorizationMetadataProvider={package}.authorization.provider.LocalAuthorizationMetadataProvider
initAuthenticationUser={user}
innerClientAuthenticationCredentials={credentials}
"
    )
}

/// The proxy settings of ACL 2.0. It asks the brokers for accounts, as the administrator.
pub(crate) fn proxy_settings() -> [(&'static str, Value); 6] {
    let provider = |of| json!(format!("org.apache.rocketmq.proxy.auth.Proxy{of}MetadataProvider"));
    [
        ("authenticationEnabled", json!(true)),
        ("authenticationMetadataProvider", provider("Authentication")),
        ("authorizationEnabled", json!(true)),
        ("authorizationMetadataProvider", provider("Authorization")),
        ("enableAclRpcHookForClusterMode", json!(true)),
        ("innerClientAuthenticationCredentials", json!(Account::ADMIN.credentials())),
    ]
}

/// Adds the publishing accounts of ACL 2.0, which each broker keeps for itself.
pub(crate) fn create_accounts(cluster: &Cluster, limited_topic: &str) -> Result<()> {
    for broker in cluster.brokers() {
        for (account, topic) in [(Account::PUBLISHER, "*"), (Account::LIMITED, limited_topic)] {
            let user = json!({
                "address": broker.address(),
                "name": account.access_key,
                "password": account.secret_key,
                "topic": topic,
            });
            cluster.peer.call::<()>("create_publisher", user)?;
        }
    }
    Ok(())
}
