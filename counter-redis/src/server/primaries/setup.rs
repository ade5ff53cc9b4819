//! The user's settings, checked and with their defaults filled in.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Error, Partitions, Result,
    protocol::{Settings, Times, redact_url},
};

use crate::server::address::{Address, Topology};

const USUAL_PREFIX: &str = "counters:";
const PREFIX_BYTES: usize = 256;

pub(super) struct Setup {
    pub(super) settings: Settings,
    pub(super) address: Arc<Address>,
    pub(super) times: Times,
    pub(super) timeout: Duration,
    pub(super) prefix: String,
    pub(super) partitions: Option<Partitions>,
    /// `None` stands for all that a primary has.
    pub(super) replicas: Option<usize>,
    pub(super) is_volatile: bool,
}

impl Setup {
    pub(super) fn new(settings: Settings) -> Result<Self> {
        let wrong = |cause: &str| {
            let url = redact_url(&settings.url);
            Error::invalid(format!("the Redis URL {url}: {cause}"))
        };
        let (address, options) = Address::parse(&settings.url).map_err(|it| wrong(&it))?;
        if options.ttl.is_some() || address.is_proxy {
            return Err(wrong(
                "its ttl and proxy options are for a cache; a store needs to reach Redis itself",
            ));
        }
        if settings.table_schema.is_some() {
            return Err(Error::invalid(
                "Redis has no table_schema; put a database number in the URL",
            ));
        }
        let has_password = address.nodes[0].redis_settings().password().is_some();
        if has_password && address.password_file.is_some() {
            return Err(wrong(
                "it has both a password and a password_file; keep one",
            ));
        }
        let prefix = match (options.prefix, settings.table_prefix.clone()) {
            (Some(one), Some(other)) if one != other => {
                return Err(wrong(
                    "its prefix is not the table_prefix that is also given; keep one",
                ));
            }
            (one, other) => one.or(other).unwrap_or_else(|| USUAL_PREFIX.into()),
        };
        if prefix.len() > PREFIX_BYTES || prefix.contains(['{', '}']) {
            return Err(Error::invalid(format!(
                "the store's prefix must have at most {PREFIX_BYTES} bytes, and no braces, which a Cluster takes for a hash tag"
            )));
        }
        let times = settings.times()?;
        let timeout = options.timeout.unwrap_or(times.deadline / 2);
        if timeout.is_zero() {
            return Err(wrong("its timeout is 0"));
        }
        let partitions = options.store.partitions.map(Partitions::new).transpose()?;
        Ok(Self {
            address: Arc::new(address),
            times,
            // A call must outlast it, to see that the server is silent.
            timeout: timeout.min(times.deadline / 2),
            prefix,
            partitions,
            replicas: options.store.replicas.map(usize::from),
            is_volatile: options.store.is_volatile.unwrap_or(false),
            settings,
        })
    }

    /// It leaves out the account and the options, which may change while the data stays the same.
    pub(super) fn place(&self) -> String {
        let Address {
            nodes, topology, ..
        } = &*self.address;
        let mut hosts = Vec::from_iter(nodes.iter().map(|it| it.addr().to_string()));
        hosts.sort_unstable();
        let service = match topology {
            Topology::Sentinel { service, .. } => format!("/{service}"),
            Topology::Single | Topology::Cluster => String::new(),
        };
        let (hosts, database) = (hosts.join(","), nodes[0].redis_settings().db());
        format!("{hosts}{service}/{database} ({})", self.prefix)
    }
}
