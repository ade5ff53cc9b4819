//! The folder, the disk and the servers that one run has for itself.

use std::{fs, path::Path};

use tempfile::TempDir;

use super::{
    cell::Cell,
    deployment::Deployment,
    disk::Disk,
    failure::Failure,
    false_clock::{self, FalseClock},
    fault::Fault,
    pooler,
    rig::{self, Rig},
    subject::{Database, Place},
};
use crate::servers::{Kind, Proxy, Server, unique_prefix};

/// Its fields are in the order in which they must end.
pub struct Site {
    pub cache: Option<Deployment>,
    /// The database, if it is Redis.
    pub store: Option<Deployment>,
    pub pooler: Option<Server>,
    /// The database, if it is a SQL server that the run replaces, or has on its disk, clock or pooler.
    pub server: Option<Server>,
    pub clock: Option<FalseClock>,
    pub disk: Option<Disk>,
    /// Past the proxies and the pooler.
    pub direct: Place,
    records: TempDir,
}

/// One client's place, and the proxies that it leads through.
pub struct Access {
    pub place: Place,
    pub database: Option<Proxy>,
    pub redis: Option<Proxy>,
}

impl Site {
    pub fn prepare(cell: &Cell, rig: &mut Rig) -> Result<Self, Failure> {
        let records = TempDir::with_prefix("counter-faults-")?;
        let disk = Fault::OF_THE_DISK.contains(&cell.fault).then(Disk::mount);
        let disk = disk.transpose()?;
        let folder = disk.as_ref().map_or(records.path(), Disk::path);
        // Servers stop for good on a full disk, so only a power loss has theirs.
        let servers_disk = (cell.fault == Fault::PowerLoss).then_some(folder);
        let kind = match cell.database {
            database if database.is_postgres() => Some(Kind::Postgres),
            Database::Mariadb => Some(Kind::Mysql),
            _ => None,
        };
        let is_pooled = cell.database == Database::PostgresPooled;
        let clock = (cell.fault == Fault::JumpDatabaseClock).then(|| records.path().join("clock"));
        let clock = clock.map(FalseClock::new).transpose()?;
        let is_own = is_pooled || clock.is_some() || cell.fault == Fault::MariadbFailover;
        let own_folder = servers_disk.or(is_own.then_some(records.path()));
        let server = kind.zip(own_folder).map(|(kind, folder)| {
            let mut config = rig::config(kind).in_folder(folder);
            config
                .environment
                .extend(clock.iter().flat_map(FalseClock::environment));
            config.start()
        });
        let server = server.transpose()?;
        let pooler = server.as_ref().filter(|_| is_pooled).map(pooler::start);
        let pooler = pooler.transpose()?;
        let store = Deployment::store(cell.database, servers_disk.unwrap_or(records.path()))?;
        let can_fail_over = cell.fault == Fault::RedisFailover;
        let cache = (cell.subject.has_redis).then(|| Deployment::cache(can_fail_over));
        let cache = cache.transpose()?;

        let shared = rig.server(cell.database).map(|it| it.url());
        let url = (store.as_ref().map(Deployment::url)).or(server.as_ref().map(Server::url));
        let file = || format!("sqlite://{}", folder.join("counters.db").display());
        let direct = Place {
            database_url: url.or(shared).unwrap_or_else(file),
            redis_url: cache.as_ref().map(Deployment::url),
            prefix: unique_prefix(),
            shared_folder: folder.into(),
            own_folder: folder.into(),
        };
        Ok(Self {
            cache,
            store,
            pooler,
            server,
            clock,
            disk,
            direct,
            records,
        })
    }

    /// For the histories, which no fault may touch.
    pub fn records(&self) -> &Path {
        self.records.path()
    }

    pub fn access(&self, database: Database, process: u32) -> Result<Access, Failure> {
        let mut place = self.direct.clone();
        place.own_folder.push(format!("process-{process}"));
        fs::create_dir(&place.own_folder)?;
        let database = match (&self.store, &self.pooler) {
            (Some(redis), _) => Some(redis.proxy()?),
            (_, Some(pooler)) => Some(Proxy::to(&pooler.url())?),
            _ if database == Database::Sqlite => None,
            _ => Some(Proxy::to(&place.database_url)?),
        };
        let redis = self.cache.as_ref().map(Deployment::proxy).transpose()?;
        place.database_url = database.as_ref().map_or(place.database_url, Proxy::url);
        place.redis_url = redis.as_ref().map(Proxy::url);
        Ok(Access {
            place,
            database,
            redis,
        })
    }

    pub fn disk(&self) -> Result<&Disk, Failure> {
        Ok(self.disk.as_ref().ok_or("the run has no disk of its own")?)
    }

    /// The database server, if the run has one for itself.
    pub fn own_server(&mut self) -> Option<&mut Server> {
        (self.server.as_mut()).or(self.store.as_mut().map(|it| it.node_mut(0)))
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let server = self.server.as_ref().filter(|_| self.clock.is_some());
        if let Some(process) = server.and_then(Server::process_id) {
            false_clock::clear_up_after(process);
        }
    }
}
