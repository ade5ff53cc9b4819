//! The user's settings, checked and with their defaults filled in.

use std::{fmt, ops::RangeInclusive, sync::Arc, time::Duration};

use counter_core::{
    Error, Result,
    limits::{LONGEST_TOKEN_LIFE, RESERVATION_RETENTION, TOKEN_RETENTION},
    protocol::Settings,
};

use crate::{
    address::Address,
    dialect::Dialect,
    server::{Product, product_of},
    tables::Names,
};

/// One each for commits, reads and flushes, three for waiting on locks and two for scans, with room
/// for those that are being closed.
const USUAL_CONNECTIONS: usize = 12;
const MOST_CONNECTIONS: usize = 1_000;
const USUAL_DEADLINE: Duration = Duration::from_secs(10);
const USUAL_MAINTENANCE_INTERVAL: Duration = Duration::from_secs(60);
const DAY: Duration = Duration::from_secs(24 * 60 * 60);

pub(crate) struct Setup {
    pub(crate) settings: Settings,
    pub(crate) product: &'static dyn Product,
    pub(crate) address: Arc<Address>,
    /// In the schema that the settings or the URL name, if they name one.
    pub(crate) names: Names,
    /// The deadline of a call, which the URL may have shortened.
    pub(crate) deadline: Duration,
    pub(crate) token_retention: Duration,
    pub(crate) reservation_retention: Duration,
    pub(crate) maintenance_interval: Duration,
    pub(crate) connections: usize,
}

impl Setup {
    pub(crate) fn new(settings: Settings) -> Result<Self> {
        let product = product_of(&settings.url)?;
        let address = product.address(&settings)?;
        let names = names(
            &settings,
            product.dialect(),
            &address,
            product.usual_schema(&address)?,
        )?;
        let connections = settings.max_connections.or(address.max_connections);
        let time = |name, time, longest| checked(name, time, Duration::from_millis(1)..=longest);
        let deadline = time("deadline", settings.deadline, DAY)?.unwrap_or(USUAL_DEADLINE);
        time("retire_after", settings.retire_after, 366 * DAY)?;
        Ok(Self {
            product,
            names,
            deadline: address.deadline.map_or(deadline, |it| it.min(deadline)),
            token_retention: time(
                "token_retention",
                settings.token_retention,
                LONGEST_TOKEN_LIFE,
            )?
            .unwrap_or(TOKEN_RETENTION),
            reservation_retention: time(
                "reservation_retention",
                settings.reservation_retention,
                366 * DAY,
            )?
            .unwrap_or(RESERVATION_RETENTION),
            maintenance_interval: time(
                "maintenance_interval",
                settings.maintenance_interval,
                366 * DAY,
            )?
            .unwrap_or(USUAL_MAINTENANCE_INTERVAL),
            connections: checked("max_connections", connections, 1..=MOST_CONNECTIONS)?
                .unwrap_or(USUAL_CONNECTIONS),
            address: Arc::new(address),
            settings,
        })
    }
}

/// The tables, in the schema that the settings or the URL name, or else in `usual_schema`.
pub(crate) fn names(
    settings: &Settings,
    dialect: &Dialect,
    address: &Address,
    usual_schema: Option<&String>,
) -> Result<Names> {
    let names = Names::new(settings.table_prefix.as_deref().unwrap_or("counter_"))?;
    match settings
        .table_schema
        .as_ref()
        .or(address.schema.as_ref())
        .or(usual_schema)
    {
        Some(schema) => names.in_schema(dialect, schema),
        None => Ok(names),
    }
}

fn checked<T: PartialOrd + fmt::Debug>(
    name: &str,
    value: Option<T>,
    allowed: RangeInclusive<T>,
) -> Result<Option<T>> {
    match value {
        Some(value) if !allowed.contains(&value) => {
            let (least, most) = allowed.into_inner();
            Err(Error::invalid(format!(
                "{name} is {value:?}; it must be from {least:?} to {most:?}"
            )))
        }
        value => Ok(value),
    }
}
