use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{
    Error, ErrorKind, PasswordSource,
    commit::{Failure, Step},
};
use sqlx::{
    ConnectOptions, Connection, MySqlConnection,
    error::DatabaseError,
    mysql::{MySqlConnectOptions, MySqlDatabaseError, MySqlSslMode},
};

use super::driver::{Driver, execute, fault, query, wire_for_transactions};
use crate::{
    address::{Address, Host},
    dialect::mysql::MYSQL,
    tls::{self, Mode},
    wire::{Code, Connector, Database, Fault, OwnedWire, Request, Visit, Wire},
};

impl Driver for sqlx::MySql {
    fn code(reported: &dyn DatabaseError) -> Code {
        let details = reported.try_downcast_ref::<MySqlDatabaseError>();
        Code {
            state: reported.code().unwrap_or_default().into(),
            number: details.map_or(0, |it| it.number().into()),
        }
    }
}

wire_for_transactions!(sqlx::MySql, Database::Mysql);

struct MysqlWire(MySqlConnection);

#[async_trait]
impl Wire for MysqlWire {
    fn database(&self) -> Database {
        Database::Mysql
    }

    async fn run_script(&mut self, script: &str) -> Result<(), Fault> {
        self.execute(&script.into()).await.map(drop)
    }

    async fn query(&mut self, request: Request<'_>, visit: Visit<'_>) -> Result<(), Fault> {
        query::<sqlx::MySql>(&mut self.0, request, visit).await
    }
}

#[async_trait]
impl OwnedWire for MysqlWire {
    async fn execute(&mut self, script: &Arc<str>) -> Result<usize, Fault> {
        execute::<sqlx::MySql>(&mut self.0, script.clone()).await
    }

    async fn hang_up(mut self: Box<Self>, is_busy: bool) {
        // The session's timers end the statement; a ping is answered only after that.
        if !is_busy || self.0.ping().await.is_ok() {
            let _ = self.0.close().await;
        }
    }
}

pub(crate) struct MysqlConnector {
    address: Arc<Address>,
    password: Option<PasswordSource>,
    #[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
    authority: super::mysql_authority::MysqlAuthority,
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
        let connection = connection.map_err(|cause| MYSQL.failure(fault::<sqlx::MySql>(cause)))?;
        #[cfg(any(feature = "tls-native", feature = "tls-rustls"))]
        self.authority.note_login();
        Ok(Box::new(MysqlWire(connection)))
    }
}

fn is_of_tls(cause: &sqlx::Error) -> bool {
    match cause {
        sqlx::Error::Io(cause) => cause.kind() == std::io::ErrorKind::InvalidData,
        cause => matches!(cause, sqlx::Error::Tls(_)),
    }
}
