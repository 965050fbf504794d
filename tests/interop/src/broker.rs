use std::{fmt::Display, fs, ops::Deref, path::PathBuf, process::Command};

use serde_json::json;
use tempfile::TempDir;

use crate::{Cluster, Permission, Result, Server, artifacts};

const PERMISSION: &str = "brokerPermission";
const PORT: &str = "listenPort";

/// A broker of a [`Cluster`]. It is also a [`Server`], which can be killed, stopped or frozen.
#[derive(Debug, Clone, Copy)]
pub struct Broker<'a> {
    cluster: &'a Cluster,
    server: &'a Server,
}

impl<'a> Broker<'a> {
    pub(crate) fn new(cluster: &'a Cluster, server: &'a Server) -> Self {
        Self { cluster, server }
    }

    /// Kills it if it runs, starts it on the same port and store, and waits until it is routed to.
    ///
    /// Settings that were changed while it ran are reset, the advertised port among them.
    pub fn restart(&self) -> Result<()> {
        self.server.restart()?;
        self.register()
    }

    /// Reads a setting of the running broker.
    pub fn property(&self, key: &str) -> Result<String> {
        let setting = json!({"address": self.address(), "key": key});
        self.cluster.peer.call("get_setting", setting)
    }

    /// Changes a setting of the running broker. It reads some settings only at start.
    pub fn set_property(&self, key: &str, value: impl Display) -> Result<()> {
        let setting = json!({"address": self.address(), "key": key, "value": value.to_string()});
        self.cluster.peer.call("set_setting", setting)
    }

    /// Limits all its topics, as an operator does to drain it, and waits until routes show that.
    pub fn set_permission(&self, permission: Permission) -> Result<()> {
        self.set_property(PERMISSION, permission.bits())?;
        // Every broker holds a topic of its own name.
        self.cluster.wait_for_route(self.name(), |routes| {
            let mask = Permission::ReadWrite.bits();
            routes.iter().any(|r| r.perm & mask == permission.bits())
        })
    }

    /// Makes routes name `port` while the broker listens where it did, to put a relay before it.
    ///
    /// The broker is missing from routes for a moment. The Java client follows routes too, so
    /// advertise [`address`](Server::address)'s port again to read without the relay.
    pub fn advertise(&self, port: u16) -> Result<()> {
        let old = self.advertised_address()?;
        // The socket is bound once, but each registration reads this setting again.
        self.set_property(PORT, port)?;
        // Left to expire, the old address would take the broker's whole registration with it.
        for name_server in self.cluster.serving_name_servers() {
            self.unregister_address(name_server, &old)?;
        }
        self.register()
    }

    /// Makes one name server forget this master, until it next registers.
    pub fn unregister(&self, name_server: &Server) -> Result<()> {
        self.unregister_address(name_server, &self.advertised_address()?)
    }

    /// Copies its store, as a crash at this moment would leave it. It is frozen meanwhile.
    pub fn back_up(&self) -> Result<Backup> {
        let backup = Backup(TempDir::new_in(self.cluster.folder())?);
        self.freeze()?;
        let copied =
            artifacts::run(Command::new("cp").arg("-R").arg(self.store()).arg(backup.store()));
        self.thaw()?;
        copied.map(|_| backup)
    }

    /// [`restart`](Self::restart), without what it has stored since `backup`. It gives the offsets
    /// of those messages to new ones, as a lagging slave does once it is the master.
    pub fn restart_from(&self, backup: Backup) -> Result<()> {
        self.erase()?;
        fs::rename(backup.store(), self.store())?;
        self.restart()
    }

    /// Kills it and removes its store, so that it restarts as a new broker of the same name.
    pub fn erase(&self) -> Result<()> {
        self.kill();
        Ok(fs::remove_dir_all(self.store())?)
    }

    fn advertised_address(&self) -> Result<String> {
        Ok(format!("{}:{}", self.property("brokerIP1")?, self.property(PORT)?))
    }

    fn unregister_address(&self, name_server: &Server, address: &str) -> Result<()> {
        let fields = json!({
            "clusterName": Cluster::NAME,
            "brokerName": self.name(),
            "brokerId": "0",
            "brokerAddr": address,
        });
        let args = json!({"nameServer": name_server.address(), "fields": fields});
        self.cluster.peer.call("unregister", args)
    }

    pub(crate) fn register(&self) -> Result<()> {
        // A replica registers when it learns its role.
        if self.cluster.quorum.is_none() {
            // Writing this setting, changed or not, makes a broker register.
            self.set_property(PERMISSION, self.property(PERMISSION)?)?;
        }
        let port = self.property(PORT)?;
        self.cluster.wait_for_route(self.name(), |routes| {
            let mut addresses = routes.iter().flat_map(|route| route.addresses.values());
            addresses.any(|address| address.port().to_string() == port)
        })
    }
}

/// A copy of a broker's store, from [`Broker::back_up`].
#[derive(Debug)]
pub struct Backup(TempDir);

impl Backup {
    fn store(&self) -> PathBuf {
        self.0.path().join("store")
    }
}

impl Deref for Broker<'_> {
    type Target = Server;

    fn deref(&self) -> &Server {
        self.server
    }
}
