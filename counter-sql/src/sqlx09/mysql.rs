use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{Error, ErrorKind};
use sqlx::{
    ConnectOptions, Connection, MySqlConnection,
    error::DatabaseError,
    mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlSslMode},
};

use super::driver::{Driver, failed};
use crate::{
    PasswordSource,
    address::{Address, Host},
    protocol::{Failure, Step},
    sql::{
        Family, guard,
        wire::{Connector, OwnedWire, Wire},
    },
    tls::{self, Mode},
};

impl Driver for sqlx::MySql {
    const FAMILY: Family = Family::Mysql;

    fn classify(reported: &dyn DatabaseError, error: Error) -> Failure {
        let number = reported.try_downcast_ref::<MySqlDatabaseError>();
        let state = reported.code().unwrap_or_default();
        match (number.map_or(0, MySqlDatabaseError::number), state.get(..2)) {
            (1690, _) => Failure::Overflow,
            // Lock wait, the statement timers of MariaDB and MySQL, and NOWAIT.
            (1205 | 1969 | 3024 | 3572, _) => Failure::Blocked(error),
            // Too many connections: to the server, or by this account.
            (1040 | 1203 | 1226, _) => Failure::Blocked(error),
            // Deadlock, and a row that changed since the snapshot.
            (1213 | 1020, _) => Failure::Conflict(error),
            // A guard that does not hold leaves a column NULL.
            (1048, _) => guard::failed(),
            // A full table, read-only, a wrong number of columns; then the classes for cardinality,
            // data, constraints, a read-only transaction, login, names and rights.
            (1114 | 1290 | 1836 | 1353 | 4002, _)
            | (_, Some("21" | "22" | "23" | "25" | "28" | "3D" | "42")) => Failure::Rejected(error),
            _ => Failure::Lost(error),
        }
    }

    fn wire(connection: &mut Self::Connection) -> &mut dyn Wire {
        connection
    }
}

#[async_trait]
impl OwnedWire for MySqlConnection {
    async fn hang_up(mut self: Box<Self>, is_busy: bool) {
        // The session's timers end the statement; a ping is answered only after that.
        if !is_busy || self.ping().await.is_ok() {
            let _ = self.close().await;
        }
    }
}

pub(crate) struct MysqlConnector {
    address: Arc<Address>,
    password: Option<PasswordSource>,
    #[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
    authority: crate::tls::MysqlAuthority,
}

impl MysqlConnector {
    pub(crate) fn new(address: Arc<Address>, password: Option<PasswordSource>) -> Self {
        Self {
            #[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
            authority: Default::default(),
            address,
            password,
        }
    }

    /// Made for each connection, as sqlx keeps what it has read of the TLS files in them.
    async fn options(&self, host: &Host) -> Result<MySqlConnectOptions, Error> {
        let Address { tls, mysql, .. } = &*self.address;
        let mut options = MySqlConnectOptions::new().disable_statement_logging();
        options = match host.socket() {
            Some(path) => options.socket(path),
            None => options.host(&host.name).port(host.port),
        };
        let password = match &self.password {
            Some(source) => Some(source.fetch().await?),
            None => self.address.password.clone(),
        };
        type Setter = fn(MySqlConnectOptions, &str) -> MySqlConnectOptions;
        let settings: [(&Option<String>, Setter); 6] = [
            (&self.address.user, MySqlConnectOptions::username),
            (&password, MySqlConnectOptions::password),
            (&self.address.database, MySqlConnectOptions::database),
            (&mysql.collation, MySqlConnectOptions::collation),
            (&mysql.server_name, MySqlConnectOptions::tls_sni_servername),
            (&mysql.time_zone, |it, zone| it.timezone(zone.to_owned())),
        ];
        for (value, set) in settings {
            options = value.as_deref().into_iter().fold(options, set);
        }
        if self.address.unprepared {
            options = options.statement_cache_capacity(0);
        }
        let pems = tls.read_files()?;
        if let Some(roots) = pems.roots {
            options = options.ssl_ca_from_pem(roots);
        }
        if let Some((certificate, key)) = pems.identity {
            options = options
                .ssl_client_cert_from_pem(certificate)
                .ssl_client_key_from_pem(key);
        }
        let mode = match tls.mode {
            Mode::Disable => MySqlSslMode::Disabled,
            Mode::Allow | Mode::Prefer => MySqlSslMode::Preferred,
            Mode::Require => MySqlSslMode::Required,
            _ if tls.checks_name() => MySqlSslMode::VerifyIdentity,
            _ => MySqlSslMode::VerifyCa,
        };
        // An IAM token goes as it is, so only to a server that has shown its name.
        let is_verified = matches!(mode, MySqlSslMode::VerifyIdentity);
        Ok(options.ssl_mode(mode).enable_cleartext_plugin(is_verified))
    }
}

#[async_trait]
impl Connector for MysqlConnector {
    async fn connect(&self, host: usize) -> Step<Box<dyn OwnedWire>> {
        let host = &self.address.hosts[host];
        let options = self.options(host).await.map_err(Failure::Rejected)?;
        #[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
        self.authority.check(&self.address, host).await?;
        let connection = match options.connect().await {
            Err(cause) if is_of_tls(&cause) && self.address.tls.mode < Mode::Require => {
                tracing::debug!(%cause, "going on without TLS, which the URL does not require");
                options.ssl_mode(MySqlSslMode::Disabled).connect().await
            }
            Err(cause) if is_of_tls(&cause) => {
                let error = Error::new(ErrorKind::NotApplied, tls::explain(&cause));
                return Err(Failure::Rejected(error));
            }
            connected => connected,
        };
        let connection = connection.map_err(failed::<sqlx::MySql>)?;
        #[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
        self.authority.note_login();
        Ok(Box::new(connection))
    }
}

fn is_of_tls(cause: &sqlx::Error) -> bool {
    match cause {
        sqlx::Error::Io(cause) => cause.kind() == std::io::ErrorKind::InvalidData,
        cause => matches!(cause, sqlx::Error::Tls(_)),
    }
}
