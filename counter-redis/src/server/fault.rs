//! Why Redis cannot be used, and the remedy. Opening and examining both report these.

use counter_core::{Error, ErrorKind, Finding};
use redis::RedisError;

pub(super) const OLDEST_VERSION: &str = "6.0";

#[derive(Debug)]
pub(super) struct Fault {
    pub outlook: Outlook,
    pub finding: Finding,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Outlook {
    /// The server is away or busy, so a cache opens and tries again.
    Passing,
    /// The set-up is wrong, so a cache does not open.
    Lasting,
    /// The server takes no writes. That passes where a Sentinel or a Cluster names the primary.
    Replica,
    /// The server is a Cluster's node, and needs a client that follows redirections.
    ClusterNode,
}

/// What an error means that has one of these signs in it.
struct Cause {
    signs: &'static [&'static str],
    outlook: Outlook,
    check: &'static str,
    meaning: &'static str,
    remedy: &'static str,
}

/// The first match counts. Signs are text, because the redis crate drops the code of an error in
/// its handshake, and a script's errors have none before Redis 7.
const CAUSES: &[Cause] = &[
    Cause {
        signs: &["is busy", "is loading"],
        outlook: Outlook::Passing,
        check: "connection",
        meaning: "Redis is busy",
        remedy: "wait for it, or end a script that is stuck with SCRIPT KILL",
    },
    Cause {
        signs: &["max number of clients"],
        outlook: Outlook::Passing,
        check: "connection",
        meaning: "Redis takes no more clients",
        remedy: "raise its maxclients",
    },
    Cause {
        signs: &["misconf", "noreplicas"],
        outlook: Outlook::Passing,
        check: "writes",
        meaning: "Redis takes no writes at present",
        remedy: "repair its disk or its replicas, or turn off stop-writes-on-bgsave-error and \
                 min-replicas-to-write, which a cache does not need",
    },
    Cause {
        signs: &["protected mode"],
        outlook: Outlook::Lasting,
        check: "login",
        meaning: "Redis's protected-mode keeps other hosts out",
        remedy: "give Redis a password, and put it in the URL or in password_file",
    },
    Cause {
        signs: &[
            "authenticationfailed",
            "wrongpass",
            "noauth",
            "authentication required",
        ],
        outlook: Outlook::Lasting,
        check: "login",
        meaning: "Redis refused the user or the password",
        remedy: "correct them in the URL or in password_file; a Sentinel's own are \
                 sentinel_username and sentinel_password",
    },
    Cause {
        signs: &[
            "noperm",
            "no permissions",
            "user executing the script",
            "acl failure",
        ],
        outlook: Outlook::Lasting,
        check: "privileges",
        meaning: "the Redis user may not use a command or the key prefix",
        remedy: "grant it `~PREFIX* +mget +set +del +pttl +time +eval +evalsha`, and also +select \
                 for a database number, `+ping +asking +cluster|slots` on a Cluster and +info \
                 behind a proxy; a Sentinel's user needs +sentinel|get-master-addr-by-name",
    },
    Cause {
        signs: &["cluster support disabled"],
        outlook: Outlook::Lasting,
        check: "topology",
        meaning: "the server is not part of a Cluster",
        remedy: "start the URL with redis://",
    },
    Cause {
        signs: &["db index", "select is not allowed"],
        outlook: Outlook::Lasting,
        check: "database",
        meaning: "Redis refused the database number",
        remedy: "use one below its `databases` setting, and none on a Cluster",
    },
    Cause {
        signs: &["unknown command 'sentinel'", "unknown command `sentinel`"],
        outlook: Outlook::Lasting,
        check: "topology",
        meaning: "the server is no Sentinel",
        remedy: "name the Sentinels' ports, or start the URL with redis://",
    },
    Cause {
        signs: &[
            "unknown command",
            "unknown redis command",
            "unsupported command",
            "command is not allowed",
        ],
        outlook: Outlook::Lasting,
        check: "commands",
        meaning: "Redis lacks a command that counter-store needs",
        remedy: "take it out of rename-command, or allow it in the proxy",
    },
    Cause {
        signs: &["read only replica", "read-only replica"],
        outlook: Outlook::Replica,
        check: "role",
        meaning: REPLICA,
        remedy: USE_THE_PRIMARY,
    },
    Cause {
        signs: &[
            " certificate",
            "badcertificate",
            "unknownca",
            "unknown ca",
            "decrypterror",
            "decrypt error",
        ],
        outlook: Outlook::Lasting,
        check: "tls",
        meaning: "TLS with Redis failed",
        remedy: "give the authority of its certificate as ca_file, use a host name that the \
                 certificate has, and give a cert_file and key_file that it accepts if it asks",
    },
    Cause {
        signs: &["corrupt message", "wrong version number"],
        outlook: Outlook::Lasting,
        check: "tls",
        meaning: "Redis does not speak TLS on this port",
        remedy: "name its tls-port in the URL",
    },
];

const REPLICA: &str = "the Redis server is a replica";
const USE_THE_PRIMARY: &str =
    "name the primary in the URL, or its Sentinels with redis+sentinel://";
const REACH_IT: &str = "check that it runs, that this host can reach it, and that the URL says \
                        rediss:// only for a TLS port";
const HUNG_UP: &str = "if it keeps hanging up, check that the URL says rediss:// for a TLS port, \
                       and has a cert_file if Redis wants one, and no user name for twemproxy";

impl Fault {
    pub fn lasting(check: &'static str, message: impl Into<String>, remedy: &str) -> Self {
        Self::new(Outlook::Lasting, check, message, remedy)
    }

    pub fn unreachable(message: impl Into<String>) -> Self {
        Self::new(Outlook::Passing, "connection", message, REACH_IT)
    }

    pub fn replica() -> Self {
        Self::new(Outlook::Replica, "role", REPLICA, USE_THE_PRIMARY)
    }

    pub fn cluster_node() -> Self {
        let message = "the Redis server is part of a Cluster";
        let remedy = "start the URL with redis+cluster://";
        Self::new(Outlook::ClusterNode, "topology", message, remedy)
    }

    /// What an error's text means.
    pub fn from_text(text: &str) -> Self {
        Self::explain(text, REACH_IT)
    }

    fn explain(text: &str, otherwise: &str) -> Self {
        // Redis quotes the arguments of a command that it lacks, and those of AUTH are secret.
        let text = text.split(", with args").next().unwrap_or_default();
        let lowercase = text.to_lowercase();
        let is_shown = |cause: &&Cause| cause.signs.iter().any(|sign| lowercase.contains(sign));
        match CAUSES.iter().find(is_shown) {
            Some(cause) => {
                let message = format!("{} ({text})", cause.meaning);
                Self::new(cause.outlook, cause.check, message, cause.remedy)
            }
            None => {
                let message = format!("Redis failed: {text}");
                Self::new(Outlook::Passing, "connection", message, otherwise)
            }
        }
    }

    fn new(outlook: Outlook, check: &'static str, text: impl Into<String>, remedy: &str) -> Self {
        let finding = Finding::problem(check, text, remedy);
        Self { outlook, finding }
    }
}

pub(super) fn is_hang_up(error: &RedisError) -> bool {
    error.is_connection_dropped() && !error.is_connection_refusal()
}

impl From<RedisError> for Fault {
    fn from(error: RedisError) -> Self {
        if error.code() == Some("MOVED") {
            return Self::cluster_node();
        }
        let otherwise = if is_hang_up(&error) {
            HUNG_UP
        } else {
            REACH_IT
        };
        // The kind tells a refused login, whatever words the server has for it.
        let text = match error.kind() {
            kind @ redis::ErrorKind::AuthenticationFailed => format!("{kind:?}: {error}"),
            _ => error.to_string(),
        };
        Self::explain(&text, otherwise)
    }
}

impl Fault {
    // No `From`: a second conversion into `Error` would break the inference of `?` in users' programs.
    pub(crate) fn into_error(self) -> Error {
        let kind = match self.outlook {
            Outlook::Passing => ErrorKind::NotApplied,
            Outlook::Lasting | Outlook::Replica | Outlook::ClusterNode => ErrorKind::Invalid,
        };
        Error::new(kind, self.finding.to_string())
    }
}
