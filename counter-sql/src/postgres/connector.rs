//! Logging in.

use std::sync::Arc;

use async_trait::async_trait;
use counter_core::{
    Error, ErrorKind, PasswordSource,
    commit::{Failure, Step},
};
use percent_encoding::{NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use sqlx::{ConnectOptions, postgres::PgConnectOptions};
use tokio_postgres::{
    Config,
    config::{ChannelBinding, SslMode, SslNegotiation},
    error::SqlState,
};

use super::{
    stream::{Route, Unreachable},
    values::{code, describe},
    wire::PostgresWire,
};
use crate::{
    address::{Address, Host},
    dialect::postgres::POSTGRES,
    tls::{self, Mode},
    wire::{Connector, OwnedWire},
};

pub(crate) struct PostgresConnector {
    pub(crate) address: Arc<Address>,
    pub(crate) password: Option<PasswordSource>,
}

/// A failed login, and whether it might succeed with TLS switched the other way.
struct Refused(Failure, bool);

#[async_trait]
impl Connector for PostgresConnector {
    async fn connect(&self, host: usize) -> Step<Box<dyn OwnedWire>> {
        let host = &self.address.hosts[host];
        let config = self.config(host).await.map_err(Failure::Rejected)?;
        let (first, second) = match self.address.tls.mode {
            Mode::Allow if tls::AVAILABLE => (false, Some(true)),
            Mode::Prefer if tls::AVAILABLE => (true, Some(false)),
            mode => (mode >= Mode::Require, None),
        };
        let wire = match (self.log_in(&config, host, first).await, second) {
            (Err(Refused(failure, true)), Some(wants_tls)) => {
                let wire = self.log_in(&config, host, wants_tls).await;
                wire.map_err(|Refused(later, is_alike)| if is_alike { failure } else { later })?
            }
            (wire, _) => wire.map_err(|Refused(failure, _)| failure)?,
        };
        Ok(Box::new(wire))
    }
}

impl PostgresConnector {
    async fn config(&self, host: &Host) -> Result<Config, Error> {
        let (address, mut config) = (&self.address, Config::new());
        let usual = usual_login(address, host);
        config.user(address.user.as_deref().unwrap_or(usual.get_username()));
        let password = match &self.password {
            Some(source) => Some(source.fetch().await?),
            None => address.password.clone().or_else(|| password_of(usual)),
        };
        config.password(password.unwrap_or_default());
        if let Some(database) = &address.database {
            config.dbname(database);
        }
        if !address.postgres.start_up.is_empty() {
            config.options(address.postgres.start_up.join(" "));
        }
        config.application_name(address.connection_name());
        config.channel_binding(match address.postgres.channel_binding {
            Some(true) => ChannelBinding::Require,
            Some(false) => ChannelBinding::Disable,
            None => ChannelBinding::Prefer,
        });
        // This makes the driver call `Negotiated`, and send nothing of its own before.
        config.ssl_mode(SslMode::Require);
        config.ssl_negotiation(SslNegotiation::Direct);
        Ok(config)
    }

    async fn log_in(
        &self,
        config: &Config,
        host: &Host,
        wants_tls: bool,
    ) -> Result<PostgresWire, Refused> {
        let failed = |why: String| Error::new(ErrorKind::NotApplied, why);
        let mut route = Route {
            host: host.clone(),
            peer: None,
            wants_tls,
        };
        let opened = route.open(&self.address).await.map_err(|why| match why {
            Unreachable::Network(cause) => Refused(Failure::Lost(failed(cause.to_string())), false),
            Unreachable::Tls(why) => Refused(Failure::Rejected(failed(why)), true),
            Unreachable::SetUp(error) => Refused(Failure::Rejected(error), false),
        })?;
        let connected = config.connect_raw(opened.stream, opened.negotiated).await;
        let (client, connection) = connected.map_err(|cause| {
            let (error, state) = (failed(describe(&cause)), cause.code());
            // PgBouncer gives all of its errors one code.
            let is_full = state == Some(&SqlState::TOO_MANY_CONNECTIONS)
                || error.message().contains("no more connections allowed");
            let failure = match state {
                _ if is_full => Failure::Blocked(error),
                Some(state) => (POSTGRES.classify)(&code(state), error),
                None => Failure::Lost(error),
            };
            // This is how pg_hba.conf turns away a connection with TLS, or one without.
            Refused(
                failure,
                state == Some(&SqlState::INVALID_AUTHORIZATION_SPECIFICATION),
            )
        })?;
        let wire =
            PostgresWire::start(client, connection, opened.twin, route, self.address.clone());
        wire.await
            .map_err(|fault| Refused(POSTGRES.failure(fault), false))
    }
}

/// What sqlx takes from the system for this login: the user's name, and a line of `.pgpass`.
fn usual_login(address: &Address, host: &Host) -> PgConnectOptions {
    let encode = |text: &str| utf8_percent_encode(text, NON_ALPHANUMERIC).to_string();
    let given = [("user", &address.user), ("dbname", &address.database)];
    let mut url = format!("postgres://?port={}", host.port);
    if host.socket().is_none() {
        url += &format!("&host={}", encode(&host.name));
    }
    for (name, value) in given {
        url.extend(value.iter().map(|it| format!("&{name}={}", encode(it))));
    }
    url.parse().unwrap_or_default()
}

fn password_of(login: PgConnectOptions) -> Option<String> {
    // sqlx shows a password only in a URL, and panics on names that a URL cannot hold.
    let url = login.username("user").host("host").to_url_lossy();
    Some(
        percent_decode_str(url.password()?)
            .decode_utf8()
            .ok()?
            .into(),
    )
}
