use std::{collections::BTreeSet, sync::Arc, time::Duration};

use async_trait::async_trait;
use counter_core::{Result, commit::Step, protocol::Settings};

use super::facts::Server;
use crate::{
    address::Address,
    dialect::Dialect,
    link::Link,
    tables::{Names, TABLES},
    wire::{Connector, OwnedWire},
};

/// What the store wants of a connection.
pub(crate) struct Wanted<'a> {
    pub(crate) address: &'a Address,
    /// The server ends a statement after this long, in case its client has gone.
    pub(crate) statement_limit: Duration,
}

/// Where the tables are.
pub(crate) struct Located {
    pub(crate) names: Names,
    /// The names, without their schema, of those that exist.
    pub(crate) present: BTreeSet<String>,
    /// The schema was asked for by name, and is yet to be made.
    pub(crate) lacks_schema: bool,
    /// Where a recount's query looks for the application's tables.
    pub(crate) search_path: Vec<String>,
}

impl Located {
    pub(crate) fn new(names: Names) -> Self {
        Self {
            names,
            present: BTreeSet::new(),
            lacks_schema: false,
            search_path: Vec::new(),
        }
    }

    pub(crate) fn has(&self, table: &str) -> bool {
        self.present.contains(&self.names.bare(table))
    }

    pub(super) fn bare_names(&self) -> Vec<String> {
        Vec::from(TABLES.map(|it| self.names.bare(it.suffix)))
    }
}

/// A kind of database, as a URL names it.
#[async_trait]
pub(crate) trait Product: Sync {
    /// How to speak to it until its server has said more.
    fn dialect(&self) -> &'static Dialect;

    fn address(&self, settings: &Settings) -> Result<Address>;

    /// The schema of the tables when nobody has named one, if the URL settles that.
    fn usual_schema<'a>(&self, _address: &'a Address) -> Result<Option<&'a String>> {
        Ok(None)
    }

    /// Fails if this build lacks the driver.
    fn connector(&self, address: &Arc<Address>, settings: &Settings) -> Result<Box<dyn Connector>>;

    /// Asks a new connection what kind of server it has reached, and sets its session up.
    async fn inspect(&self, wire: &mut dyn OwnedWire, wanted: &Wanted<'_>) -> Step<Server>;

    /// Decides, once, in which schema the tables are, and finds which of them exist. What it finds
    /// out about them goes into the server's findings.
    async fn locate(
        &self,
        link: &mut dyn Link,
        server: &mut Server,
        settings: &Settings,
        located: &mut Located,
    ) -> Step<()>;

    /// Readies a database in which a store is being opened.
    async fn prepare(&self, _link: &mut dyn Link, _server: &mut Server) -> Step<()> {
        Ok(())
    }

    /// Whether the database is a file that cannot be written.
    async fn is_read_only_file(&self, _link: &mut dyn Link) -> Step<bool> {
        Ok(false)
    }

    /// A script that changes nothing, and gives a row if the account may create the tables.
    fn may_create(&self, located: &Located) -> String;
}
