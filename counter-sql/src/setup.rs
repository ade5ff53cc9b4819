//! The user's settings, checked and with their defaults filled in.

use std::{sync::Arc, time::Duration};

use counter_core::{
    Result,
    protocol::{Settings, checked},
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
        let times = settings.times()?;
        Ok(Self {
            product,
            names,
            deadline: (address.deadline).map_or(times.deadline, |it| it.min(times.deadline)),
            token_retention: times.token_retention,
            reservation_retention: times.reservation_retention,
            maintenance_interval: times.maintenance_interval,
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
