//! Exact counters for views, entrants, impressions and quota.
//!
//! [`connect`] or a [`Config`] opens a store and gives a [`Counters`] handle. Features choose the
//! backends: `sqlite`, `postgres`, `mysql`, `redis` and `memory`; none is on by default.
//!
//! ```
//! # #[cfg(feature = "memory")]
//! # #[tokio::main]
//! # async fn main() -> counter_store::Result<()> {
//! use counter_store::Key;
//!
//! let counters = counter_store::connect("memory://").await?;
//! let views = Key::new("views", 42)?;
//! assert_eq!(counters.add(&views, 1).await?, 1);
//! assert!(!counters.add_capped(&views, 5, 3).await?.is_applied());
//! counters.close().await
//! # }
//! # #[cfg(not(feature = "memory"))]
//! # fn main() {}
//! ```
#![cfg_attr(docsrs, feature(doc_cfg))]

mod config;
mod environment;
#[cfg(feature = "metrics")]
mod metrics;
mod open;
#[cfg(feature = "tower")]
pub mod tower;

#[cfg(feature = "metrics")]
pub use self::metrics::record_metrics;
pub use config::Config;
pub use counter_core::{
    Action, Batch, CacheStats, Calendar, Changes, Claim, Committed, Consumer, ConsumerStatus,
    CounterStore, Counters, Dumped, Durability, Entry, Error, ErrorKind, Feed, Finding, Freshness,
    Guarantee, Key, Laggards, Latency, Liveness, Maintenance, MinorUnits, OnExpiry,
    OpenReservation, Operation, Origin, Outcome, Partitions, PasswordSource, Peek, PendingStats,
    Period, PeriodKind, Reading, Reason, Receipt, Recent, RedisStats, Refusal, Reservation,
    ReservationStats, ReservationStep, Result, Retention, Retirement, Selection, Severity, Span,
    SqlStats, Stats, StoreId, TokenUse, Total, WriteBehindStats, Writer, async_trait, limiter,
    limits, offsets, settle::WriterId,
};
#[cfg(feature = "memory")]
pub use counter_memory::{
    Drained, FailingStore, JournalContents, JournalMode, VolatileStore, WriteBehind,
    WriteBehindConfig,
};
#[cfg(feature = "redis")]
pub use counter_redis::{
    CacheConfig, Fill, PrimaryStatus, RedisCache, RedisConfig, RedisStatus, RedisStore,
};
#[cfg(any(feature = "mysql", feature = "postgres", feature = "sqlite"))]
pub use counter_sql::{
    Correction, Recount, SqlConfig, SqlStatus, SqlStore, Transaction, Verdict, driver,
};
#[doc(hidden)]
pub use environment::Environment;

/// Opens the store at this URL with default settings: `sqlite://counters.db`, `postgres://…`,
/// `mysql://…`, `mariadb://…`, `redis://…`, `redis+sentinel://…`, `redis+cluster://…`, or
/// `memory://` for one that keeps nothing.
///
/// # Errors
/// As [`Config::open`].
pub async fn connect(url: &str) -> Result<Counters> {
    Config::new(url).open().await
}

/// Compiles and runs the examples in the manual.
#[cfg(all(
    doctest,
    feature = "memory",
    feature = "postgres",
    feature = "redis",
    feature = "sqlite"
))]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/guide.md")]
    struct Guide;
    #[doc = include_str!("../docs/deployments.md")]
    struct Deployments;
    #[doc = include_str!("../docs/counting.md")]
    struct Counting;
    #[doc = include_str!("../docs/backends.md")]
    struct Backends;
    #[doc = include_str!("../docs/adopting.md")]
    struct Adopting;
    #[doc = include_str!("../docs/operations.md")]
    struct Operations;
    #[doc = include_str!("../docs/checking.md")]
    struct Checking;
    #[doc = include_str!("../docs/testing.md")]
    struct Testing;
    #[doc = include_str!("../docs/your-tests.md")]
    struct YourTests;
    #[doc = include_str!("../docs/over-time.md")]
    struct OverTime;
    #[doc = include_str!("../docs/logs.md")]
    struct Logs;
    #[doc = include_str!("../docs/reservations.md")]
    struct Reservations;
    #[doc = include_str!("../docs/people-and-ids.md")]
    struct PeopleAndIds;
    #[doc = include_str!("../docs/rate-limits.md")]
    struct RateLimits;
    #[doc = include_str!("../docs/popularity.md")]
    struct Popularity;
    #[doc = include_str!("../docs/drivers.md")]
    struct Drivers;
    #[doc = include_str!("../docs/redis.md")]
    struct Redis;
}
