//! Makes sure that the tables are there, whole and of this release's format.

use counter_core::{
    Error, StoreId,
    commit::{Failure, Step},
};

use crate::{
    dial::{Dialed, Dialer},
    dialect::Program,
    failures::malformed,
    guarded::function,
    link::{Link, rows},
    migrate,
    server::{Located, Server, accept},
    setup::Setup,
    tables::{
        Names, definition,
        meta::{self, FORMAT, Meta},
    },
};

/// What a store learns when it opens.
pub(crate) struct Opened {
    pub(crate) dialed: Dialed,
    pub(crate) located: Located,
    pub(crate) id: StoreId,
    pub(crate) program: Option<Program>,
    pub(crate) was_created: bool,
    pub(crate) is_migrated: bool,
}

pub(crate) async fn locate(
    link: &mut dyn Link,
    server: &mut Server,
    setup: &Setup,
) -> Step<Located> {
    let mut located = Located::new(setup.names.clone());
    let found = setup
        .product
        .locate(link, server, &setup.settings, &mut located);
    found.await.map(|()| located)
}

/// Connects, and looks at the tables without changing anything.
pub(crate) async fn look(
    dialer: &Dialer,
    is_restore: bool,
) -> Step<(Dialed, Located, Option<Meta>)> {
    let mut dialed = dialer.dial().await?;
    let (link, server) = &mut dialed.split();
    accept(&server.findings)?;
    let located = locate(link, server, &dialer.setup).await?;
    accept(&server.findings)?;
    let meta = find_meta(link, &located, is_restore).await?;
    Ok((dialed, located, meta))
}

pub(crate) async fn open(dialer: &Dialer, is_restore: bool) -> Step<Opened> {
    let (mut dialed, located, meta) = look(dialer, is_restore).await?;
    let (
        (link, server),
        Setup {
            settings, product, ..
        },
    ) = (&mut dialed.split(), &dialer.setup);
    let was_created = meta.is_none();
    if was_created && settings.create_missing == Some(false) {
        return Err(absent(dialer, &located.names));
    }
    product.prepare(link, server).await?;
    let meta = match meta {
        Some(meta) => meta,
        None => {
            create(link, &located).await?;
            let meta = meta::load(link, &located.names, is_restore).await?;
            meta.ok_or_else(|| malformed("meta table"))?
        }
    };
    // Reads do without what a migration adds.
    if meta.format < FORMAT && !server.is_read_only {
        migrate::run(
            link,
            &located.names,
            meta.format,
            settings.migrate != Some(false),
        )
        .await?;
    }
    let may_change = settings.migrate != Some(false) && !server.is_read_only;
    let program = match server.dialect.program {
        Some(Program::Function) if !function::provide(link, &located.names, may_change).await? => {
            None
        }
        program => program,
    };
    Ok(Opened {
        is_migrated: meta.format >= FORMAT || !server.is_read_only,
        program,
        dialed,
        located,
        id: meta.id,
        was_created,
    })
}

pub(crate) fn absent(dialer: &Dialer, names: &Names) -> Failure {
    Failure::Rejected(Error::invalid(format!(
        "there is no store at {}, as it has no table {}; check the URL and the table prefix",
        dialer.setup.address.shown,
        names.of("meta")
    )))
}

/// `None` if there is no store, or only the beginning of one.
pub(crate) async fn find_meta(
    link: &mut dyn Link,
    located: &Located,
    is_restore: bool,
) -> Step<Option<Meta>> {
    let (names, values) = (&located.names, located.names.of("values"));
    if located.has("meta")
        && let Some(meta) = meta::load(link, names, is_restore).await?
    {
        return Ok(Some(meta));
    }
    let any_row = format!("SELECT 1 FROM {values} LIMIT 1");
    if !located.has("values") || rows::<i64>(link, &any_row, &[]).await?.is_empty() {
        return Ok(None);
    }
    // Another process may have finished the store, and counted, since we looked.
    match meta::load(link, names, is_restore).await {
        Ok(None) | Err(Failure::Rejected(_)) => Err(Failure::Rejected(Error::invalid(format!(
            "{values} has rows, but the row of {} is missing; restore it from a backup, or choose another table prefix",
            names.of("meta")
        )))),
        found => found,
    }
}

async fn create(link: &mut dyn Link, located: &Located) -> Step<()> {
    let (names, dialect) = (&located.names, link.dialect());
    let lock = match located.lacks_schema {
        true => "counter schema".to_owned(),
        false => names.bare("meta"),
    };
    let script =
        (dialect.definitions.exclusively)(&definition(dialect, names, located.lacks_schema), &lock);
    match link.execute(&script.into()).await {
        Err(Failure::Rejected(error)) => Err(Failure::Rejected(Error::invalid(format!(
            "cannot create the counter tables: {}. If this account may not create tables, \
             have them made from `SqlConfig::schema` or `counter schema`",
            error.message()
        )))),
        created => created.map(drop),
    }
}
