//! A database server, on loopback or far away.

use std::fmt;

use anyhow::Result;
use counter_check::servers::Proxy;

use super::guarded::FAR;
use crate::bench::{Bench, Database};

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) db: Database,
    pub(super) is_far: bool,
}

impl Place {
    pub(super) fn all() -> impl Iterator<Item = Self> {
        let both = |db| [false, true].map(|is_far| Self { db, is_far });
        [Database::Postgres, Database::Mariadb]
            .into_iter()
            .flat_map(both)
    }

    pub(super) fn route(self, bench: &Bench) -> Result<Route> {
        Route::to(bench.database(self.db)?, self.is_far)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let distance = if self.is_far { "far" } else { "near" };
        write!(f, "{}/{distance}", self.db)
    }
}

/// The way to a server. A far one has no delay at first, so that setting up is quick.
pub(super) struct Route {
    pub(super) url: String,
    pub(super) proxy: Option<Proxy>,
}

impl Route {
    pub(super) fn to(direct: String, is_far: bool) -> Result<Self> {
        let proxy = is_far.then(|| Proxy::to(&direct)).transpose()?;
        let url = proxy.as_ref().map_or(direct, Proxy::url);
        Ok(Self { url, proxy })
    }

    pub(super) fn start_delay(&self) {
        self.proxy.iter().for_each(|it| it.delay_replies(FAR));
    }
}
