//! Finds the primary among a URL's hosts.

use std::{
    sync::atomic::{AtomicUsize, Ordering::Relaxed},
    time::Duration,
};

use counter_core::{
    Error, ErrorKind, Result,
    commit::{Failure, Step},
    protocol::{Settings, missing_feature},
};
use tokio::time::timeout;

use crate::{
    link::Borrowed,
    server::{Server, Wanted, accept},
    setup::Setup,
    tls::{self, Mode},
    wire::{Connector, OwnedWire},
};

/// Making the tables, or a large chunk, takes longer than a tight deadline for calls allows.
const LEAST_PATIENCE: Duration = Duration::from_secs(10);
/// A host that is switched off says nothing, and must leave time for the others.
const PATIENCE_AMONG_HOSTS: Duration = Duration::from_secs(2);

pub(crate) struct Dialer {
    pub(crate) setup: Setup,
    connector: Box<dyn Connector>,
    /// The host to try first.
    primary: AtomicUsize,
}

/// A connection that is set up. Its server's findings may still hold a problem.
pub(crate) struct Dialed {
    pub(crate) wire: Box<dyn OwnedWire>,
    pub(crate) server: Server,
}

impl Dialed {
    pub(crate) fn split(&mut self) -> (Borrowed<'_>, &mut Server) {
        let link = Borrowed::new(self.wire.as_mut(), self.server.dialect);
        (
            link.with_packet_bytes(self.server.packet_bytes),
            &mut self.server,
        )
    }
}

impl Dialer {
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let setup = Setup::new(settings)?;
        if setup.address.tls.mode >= Mode::Require && !tls::AVAILABLE {
            return Err(missing_feature("a URL that requires TLS", "tls-rustls"));
        }
        Ok(Self {
            connector: setup.product.connector(&setup.address, &setup.settings)?,
            setup,
            primary: AtomicUsize::new(0),
        })
    }

    /// How long work may take that no caller's deadline should cut short.
    pub(crate) fn patience(&self) -> Duration {
        let connecting = self.setup.address.connect_timeout.unwrap_or_default();
        self.setup.deadline.max(LEAST_PATIENCE).max(connecting)
    }

    /// The first host that has no problem. A URL's only host is returned with its problems.
    pub(crate) async fn dial(&self) -> Step<Dialed> {
        let (hosts, first) = (
            self.setup.address.hosts.len().max(1),
            self.primary.load(Relaxed),
        );
        let mut best = self.dial_host(first).await;
        let mut failures = Vec::new();
        for host in (1..hosts).map(|step| (first + step) % hosts) {
            // A primary that is merely full is still the primary.
            let is_final = match &best {
                Ok(dialed) => accept(&dialed.server.findings).is_ok(),
                Err(failure) => matches!(failure, Failure::Blocked(_)),
            };
            if is_final {
                return best;
            }
            self.primary.store(host, Relaxed);
            failures.extend(refusal(&best).map(|it| it.into_error().message().to_owned()));
            best = self.dial_host(host).await;
        }
        match refusal(&best) {
            Some(Failure::Lost(last) | Failure::Rejected(last)) if hosts > 1 => {
                let all = format!("{}; {}", failures.join("; "), last.message());
                let message = format!("no host is a primary that we can use: {all}");
                Err(Failure::Lost(Error::new(ErrorKind::NotApplied, message)))
            }
            _ => best,
        }
    }

    async fn dial_host(&self, host: usize) -> Step<Dialed> {
        let address = &*self.setup.address;
        let (usual_limit, place) = match address.hosts.len() {
            0 | 1 => (self.patience(), address.shown.clone()),
            _ => (PATIENCE_AMONG_HOSTS, address.hosts[host].to_string()),
        };
        let limit = address.connect_timeout.unwrap_or(usual_limit);
        let wanted = Wanted {
            address,
            statement_limit: self.statement_limit(),
        };
        let dialed = async {
            let mut wire = self.connector.connect(host).await?;
            let server = self.setup.product.inspect(wire.as_mut(), &wanted).await?;
            Ok(Dialed { wire, server })
        };
        let silent = |_| Error::new(ErrorKind::NotApplied, format!("no answer within {limit:?}"));
        let dialed = timeout(limit, dialed)
            .await
            .map_err(silent)
            .map_err(Failure::Lost);
        dialed.flatten().map_err(|failure: Failure| {
            failure.map(|error| {
                let remedy = match error.message().contains("unsupported startup parameter") {
                    true => "; take that setting out of the URL, and make it with ALTER ROLE",
                    false => "",
                };
                let message = format!("cannot connect to {place}: {}{remedy}", error.message());
                Error::new(error.kind(), message).with_source(error)
            })
        })
    }

    /// A little longer than we wait ourselves.
    pub(crate) fn statement_limit(&self) -> Duration {
        self.patience() + Duration::from_secs(1)
    }
}

fn refusal(dialed: &Step<Dialed>) -> Option<Failure> {
    match dialed {
        Ok(dialed) => accept(&dialed.server.findings).err(),
        Err(failure) => Some(failure.clone()),
    }
}
