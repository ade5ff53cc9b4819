//! What a server has told of itself, and what that means for counting on it.

use counter_core::{
    Durability, Error, ErrorKind, Finding, Severity,
    commit::{Failure, Step},
};

use crate::{address::Address, dialect::Dialect, link::USUAL_PACKET_BYTES};

pub(crate) struct Server {
    pub(crate) dialect: &'static Dialect,
    pub(crate) durability: Durability,
    pub(crate) is_read_only: bool,
    pub(crate) packet_bytes: usize,
    /// How many connections the account may have, if the server limits it.
    pub(crate) account_connections: Option<usize>,
    /// On PostgreSQL, the schemas in which the role looks for tables.
    pub(crate) search_path: Vec<String>,
    /// The same as the session has it now, which behind a pooler another client may have set.
    pub(crate) session_path: Vec<String>,
    /// The same as the URL asks for it.
    pub(crate) asked_path: Option<Vec<String>>,
    pub(crate) findings: Vec<Finding>,
}

/// Fails with the first problem among the findings.
pub(crate) fn accept(findings: &[Finding]) -> Step<()> {
    let Some(problem) = findings
        .iter()
        .find(|it| it.severity() == Severity::Problem)
    else {
        return Ok(());
    };
    // A standby may be promoted at any moment.
    let kind = match problem.check() {
        "role" => ErrorKind::NotApplied,
        _ => ErrorKind::Unsupported,
    };
    Err(Failure::Rejected(Error::new(kind, problem.to_string())))
}

impl Server {
    pub(super) fn new(dialect: &'static Dialect) -> Self {
        Self {
            dialect,
            durability: Durability::Durable,
            is_read_only: false,
            packet_bytes: USUAL_PACKET_BYTES,
            account_connections: None,
            search_path: Vec::new(),
            session_path: Vec::new(),
            asked_path: None,
            findings: Vec::new(),
        }
    }

    pub(crate) fn log_warnings(&self) {
        for finding in self
            .findings
            .iter()
            .filter(|it| it.severity() == Severity::Warning)
        {
            tracing::warn!("{finding}");
        }
    }

    /// Tells whether the version will do.
    pub(super) fn judge_version(&mut self, product: &str, version: &str, oldest: &str) -> bool {
        let is_old = is_older(version, oldest);
        self.findings.push(match is_old {
            true => Finding::problem(
                "version",
                format!("{product} {version} is too old"),
                format!("upgrade it to {oldest} or later"),
            ),
            false => Finding::fine("version", format!("{product} {version}")),
        });
        !is_old
    }

    /// Each weakness is a setting as it stands, and the one that would keep every commit.
    pub(super) fn judge_durability(
        &mut self,
        weaknesses: impl IntoIterator<Item = (String, &'static str)>,
    ) {
        for (setting, remedy) in weaknesses {
            self.durability = Durability::Unsynced;
            self.findings.push(Finding::warning(
                "durability",
                format!("with {setting}, a crash of the server can lose acknowledged writes"),
                format!("set {remedy} to keep them"),
            ));
        }
        if self.durability == Durability::Durable {
            self.findings
                .push(Finding::fine("durability", "each commit is synced"));
        }
    }

    /// A replica may take writes as well, and then they never reach the primary.
    pub(super) fn judge_replication(&mut self, replicates: bool, address: &Address) {
        if replicates && !address.is_primary {
            self.findings.push(Finding::problem(
                "role",
                "the server takes changes from another, so it is a replica, whose answers can be stale",
                "connect to the primary; if all counting is done on this server, add is_primary=true to the URL",
            ));
        }
    }

    /// For a primary. `read_only` is the setting that bars this account's writes, if one does.
    pub(super) fn judge_writes(&mut self, read_only: Option<&str>, address: &Address) {
        self.is_read_only = read_only.is_some();
        let Some(setting) = read_only else {
            let is_judged = self.findings.iter().any(|it| it.check() == "role");
            let fine = Finding::fine("role", "the server is a primary");
            return self.findings.extend((!is_judged).then_some(fine));
        };
        let message = format!("{setting} is on, so this connection can only read");
        let remedy = "turn it off to count";
        // Where there is a choice, another host may take writes.
        self.findings
            .push(match address.needs_writes || address.hosts.len() > 1 {
                true => Finding::problem("role", message, remedy),
                false => Finding::warning("role", message, remedy),
            });
    }
}

/// Compares the leading numbers of texts such as `10.11.6-MariaDB`.
pub(super) fn is_older(version: &str, oldest: &str) -> bool {
    let numbers = |text: &str| {
        let parts = text.split(|it: char| !it.is_ascii_digit());
        Vec::from_iter(parts.map_while(|part| part.parse::<u32>().ok()))
    };
    numbers(version) < numbers(oldest)
}

#[test]
fn versions_compare_as_numbers() {
    for (version, oldest, expected) in [
        ("3.9.0", "3.51.3", true),
        ("3.51.3", "3.51.3", false),
        ("3.100.0", "3.51.3", false),
        ("5.7.44-log", "8.0.11", true),
        ("10.5.27-MariaDB", "10.6", true),
        ("10.11.6-MariaDB-0+deb12u1", "10.6", false),
        ("12.22 (Debian 12.22-1)", "13", true),
        ("19beta1", "13", false),
    ] {
        assert_eq!(is_older(version, oldest), expected, "{version}");
    }
}
