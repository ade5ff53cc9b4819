//! A Redis or Valkey primary with a replica and a Sentinel.

use std::{io, time::Duration};

use super::{
    Server, ServerConfig,
    asking::{all_awake, wait_until},
};

const SERVICE: &str = "counters";

/// Two servers, and one Sentinel that replaces the primary after half a second of silence. Node 0
/// starts as the primary, and node 1 as its replica.
#[derive(Debug)]
pub struct SentinelGroup {
    nodes: [Server; 2],
    sentinel: Server,
}

impl SentinelGroup {
    /// Starts both servers as `node` says, and waits until a failover is possible.
    ///
    /// # Errors
    /// As [`ServerConfig::start`].
    pub fn start(node: ServerConfig) -> io::Result<Self> {
        let watcher = ServerConfig::new(node.kind).args(["--sentinel"]);
        let node = node.quick_to_replicate();
        let nodes = [node.clone().start()?, node.start()?];
        let port = nodes[0].port().to_string();
        // Unlike an argument, the file is rewritten when Sentinel changes the server's role.
        nodes[1].tell(&["REPLICAOF", "127.0.0.1", &port])?;
        nodes[1].tell(&["CONFIG", "REWRITE"])?;
        wait_until("the replica is in step", || nodes[1].is_in_step())?;
        let watcher = watcher.redis_conf(format!(
            "sentinel monitor {SERVICE} 127.0.0.1 {port} 1\n\
             sentinel down-after-milliseconds {SERVICE} 500\n\
             sentinel failover-timeout {SERVICE} 2000\n"
        ));
        let sentinel = watcher.start()?;
        let group = Self { nodes, sentinel };
        group.await_health()?;
        Ok(group)
    }

    /// `redis+sentinel://`, the Sentinel's address and the name of the service.
    pub fn url(&self) -> String {
        let port = self.sentinel.port();
        format!("redis+sentinel://127.0.0.1:{port}/{SERVICE}")
    }

    /// Both servers, by their numbers.
    pub fn nodes(&self) -> &[Server] {
        &self.nodes
    }

    /// A server to kill, pause or restart.
    ///
    /// # Panics
    /// If the number is neither 0 nor 1.
    pub fn node_mut(&mut self, number: usize) -> &mut Server {
        &mut self.nodes[number]
    }

    /// The Sentinel.
    pub fn sentinel(&self) -> &Server {
        &self.sentinel
    }

    /// The number of the server that the Sentinel names as the primary.
    ///
    /// # Errors
    /// If the Sentinel does not answer.
    pub fn primary(&self) -> io::Result<usize> {
        let question = ["SENTINEL", "GET-MASTER-ADDR-BY-NAME", SERVICE];
        let (_, port): (String, u16) = self.sentinel.ask(&question)?;
        let number = self.nodes.iter().position(|node| node.port() == port);
        number.ok_or_else(|| io::Error::other(format!("no server has the port {port}")))
    }

    /// Changes how long the primary is silent before it is replaced.
    ///
    /// # Errors
    /// If the Sentinel does not answer.
    pub fn set_timeout(&self, timeout: Duration) -> io::Result<()> {
        let timeout = timeout.as_millis().to_string();
        (self.sentinel).tell(&[
            "SENTINEL",
            "SET",
            SERVICE,
            "down-after-milliseconds",
            &timeout,
        ])
    }

    /// Makes a former primary that has come back follow the new one. The Sentinel would do the same
    /// after about ten seconds.
    ///
    /// # Errors
    /// If the Sentinel or that server does not answer.
    pub fn demote_former_primary(&self) -> io::Result<()> {
        let primary = self.primary()?;
        let (other, port) = (&self.nodes[1 - primary], self.nodes[primary].port());
        if other.info("role")? == "master" {
            other.tell(&["REPLICAOF", "127.0.0.1", &port.to_string()])?;
            other.tell(&["CONFIG", "REWRITE"])?;
            other.tell(&["CLIENT", "KILL", "TYPE", "normal"])?;
        }
        Ok(())
    }

    /// Waits until the Sentinel has replaced a primary that was killed or paused, and returns the
    /// new one's number.
    ///
    /// # Errors
    /// If that does not happen.
    pub fn await_failover(&self, old: usize) -> io::Result<usize> {
        wait_until("the replica took over", || Ok(self.primary()? != old))?;
        self.primary()
    }

    /// Waits until the Sentinel knows a replica, and each server that is neither killed nor paused
    /// is in its role and in step.
    ///
    /// # Errors
    /// If that does not happen.
    pub fn await_health(&self) -> io::Result<()> {
        wait_until("the Sentinel's servers are healthy", || {
            let primary = self.nodes[self.primary()?].port();
            let is_in_role = |node: &Server| {
                let is_primary = node.info("role")? == "master";
                Ok(is_primary == (node.port() == primary) && node.is_in_step()?)
            };
            Ok(self.sentinel.info("master0")?.contains("slaves=1")
                && all_awake(&self.nodes, is_in_role)?)
        })
    }
}
