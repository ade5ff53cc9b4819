//! Checks a deployment, and changes nothing.

use counter_core::{
    Error, Finding, Result, Severity,
    commit::{Failure, Step, retrying},
    protocol::TokioClock,
};
use futures_util::future::BoxFuture;

use crate::{
    SqlConfig,
    dial::Dialer,
    guarded::function,
    link::Link,
    migrate,
    opening::{self, find_meta, locate},
    server::{Located, Product},
    tables::{TABLES, meta::FORMAT},
    tls::Mode,
};

const FIRST_WRITE: &str =
    "the first write creates one; if you expected one, check the URL and the table prefix";

impl SqlConfig {
    /// Checks the server, the connection, the tables and the account's rights. It changes nothing
    /// and creates no store; whatever goes wrong is one of the findings.
    pub async fn examine(&self) -> Vec<Finding> {
        self.examine_here().await
    }

    /// Boxed, so that it is compiled in this crate and not in the application's.
    fn examine_here(&self) -> BoxFuture<'_, Vec<Finding>> {
        Box::pin(async {
            let dialer = match self.dialer(false) {
                Ok(dialer) => dialer,
                // Only a SQLite file's absence shows this early.
                Err(error) if self.dialer(true).is_ok() => {
                    return vec![Finding::warning("store", error.message(), FIRST_WRITE)];
                }
                Err(error) => {
                    return vec![Finding::problem(
                        "settings",
                        error.message(),
                        "correct the setting",
                    )];
                }
            };
            let remedy =
                "check the URL, the account, and that the database is running and can be reached";
            let examined = retrying(&TokioClock::default(), dialer.patience(), || {
                examine(&dialer)
            })
            .await;
            examined.unwrap_or_else(|error| vec![failed("connection", &error, remedy)])
        })
    }

    fn dialer(&self, may_create: bool) -> Result<Dialer> {
        Dialer::new(self.clone().create_missing(may_create).settings)
    }

    /// The SQL that would bring the store's tables up to this release's format, for those who run
    /// their own migrations. It is empty if they are up to date, and it changes nothing.
    ///
    /// # Errors
    /// As [`SqlStore::open`](crate::SqlStore::open); also if there is no store.
    pub async fn migration(&self) -> Result<String> {
        let dialer = self.dialer(false)?;
        let script = || async {
            let (mut dialed, Located { names, .. }, meta) = opening::look(&dialer, false).await?;
            let format = meta.ok_or_else(|| opening::absent(&dialer, &names))?.format;
            migrate::script(&mut dialed.split().0, &names, format).await
        };
        retrying(&TokioClock::default(), dialer.patience(), script).await
    }
}

async fn examine(dialer: &Dialer) -> Step<Vec<Finding>> {
    let (mut dialed, setup) = (dialer.dial().await?, &dialer.setup);
    let (link, server) = &mut dialed.split();
    if server.dialect.is_remote {
        server.findings.push(privacy(setup.address.tls.mode));
    }
    let is_too_old = |it: &Finding| it.check() == "version" && it.severity() == Severity::Problem;
    if !server.findings.iter().any(is_too_old) {
        let store = async {
            let located = locate(link, server, setup).await?;
            examine_store(link, setup.product, &located).await
        };
        match store.await {
            Ok(findings) => server.findings.extend(findings),
            Err(Failure::Rejected(error)) => {
                let remedy = "check the account's rights, the schema and the table prefix";
                server.findings.push(failed("store", &error, remedy));
            }
            Err(failure) => return Err(failure),
        }
    }
    if let Some(allowed) = server.account_connections {
        let message =
            format!("the account may have {allowed} connections, so calls queue for them");
        server.findings.push(Finding::fine("connections", message));
    }
    dialed.wire.hang_up(false).await;
    Ok(dialed.server.findings)
}

/// Our errors give their remedy, if they know one, after a semicolon.
fn failed(check: &'static str, error: &Error, usual_remedy: &str) -> Finding {
    let whole = (error.message(), usual_remedy);
    let (message, remedy) = error.message().split_once("; ").unwrap_or(whole);
    Finding::problem(check, message, remedy)
}

fn privacy(mode: Mode) -> Finding {
    Finding::fine(
        "tls",
        match mode {
            Mode::Disable => "TLS is turned off",
            Mode::Allow | Mode::Prefer => "the URL does not require TLS; sslmode=verify-full would",
            Mode::Require => {
                "TLS is required, with any certificate; sslmode=verify-full would check it"
            }
            Mode::VerifyCa | Mode::VerifyFull => "TLS is required, and the certificate is checked",
        },
    )
}

async fn examine_store(
    link: &mut dyn Link,
    product: &dyn Product,
    located: &Located,
) -> Step<Vec<Finding>> {
    let meta_table = located.names.of("meta");
    let Some(meta) = find_meta(link, located, false).await? else {
        let absent = Finding::warning(
            "store",
            format!("there is no store yet, as there is no table {}", meta_table),
            FIRST_WRITE,
        );
        return Ok(vec![
            absent,
            right_to_create(link, &product.may_create(located)).await?,
        ]);
    };
    let store = format!(
        "the store {} is in {}, in format {}",
        meta.id, meta_table, meta.format
    );
    let mut findings = vec![match meta.format < FORMAT {
        true => Finding::warning(
            "store",
            store,
            "open it once, or run `counter migrate`, with an account that may alter the tables",
        ),
        false => Finding::fine("store", store),
    }];
    if function::is_missing(link, &located.names).await? {
        findings.push(Finding::warning(
            "function",
            "the store lacks its functions, so a member, a token or a flush takes several round trips",
            "have the tables' owner run `counter migrate`, or the SQL that `counter migrate --dry-run` prints",
        ));
    }
    let mut denied = Vec::new();
    if product.is_read_only_file(link).await? {
        let remedy = "to count, open it without mode=ro or immutable, as a user who may write the file and its folder";
        findings.push(Finding::warning(
            "privileges",
            "the file can only be read",
            remedy,
        ));
        return Ok(findings);
    }
    for (suffix, column) in TABLES.map(|it| (it.suffix, it.int_column)) {
        let table = located.names.of(suffix);
        if !located.has(suffix) {
            denied.push(format!("any use of {table}"));
            continue;
        }
        // EXPLAIN checks the rights that its statement needs, and does not run it.
        let statements = [
            ("SELECT", format!("SELECT * FROM {table}")),
            ("UPDATE", format!("UPDATE {table} SET {column} = 0")),
            (
                "INSERT",
                format!("INSERT INTO {table} ({column}) VALUES (0)"),
            ),
            ("DELETE", format!("DELETE FROM {table}")),
        ];
        let needed = if table == meta_table {
            2
        } else {
            statements.len()
        };
        for (right, statement) in &statements[..needed] {
            match link.execute(&format!("EXPLAIN {statement}").into()).await {
                Err(Failure::Rejected(error)) if is_denial(error.message()) => {
                    denied.push(format!("{right} on {table}"))
                }
                Ok(_) | Err(Failure::Rejected(_)) => {}
                Err(failure) => return Err(failure),
            }
        }
    }
    findings.push(match denied.is_empty() {
        true => Finding::fine("privileges", "the account may read and write the tables"),
        false => Finding::problem(
            "privileges",
            format!("the account is denied {}", denied.join(", ")),
            "grant these to count, and make any missing table from `counter schema`",
        ),
    });
    Ok(findings)
}

async fn right_to_create(link: &mut dyn Link, question: &str) -> Step<Finding> {
    match link.execute(&question.into()).await {
        Ok(1..) => Ok(Finding::fine(
            "privileges",
            "the account may create the tables",
        )),
        Ok(0) | Err(Failure::Rejected(_)) => Ok(Finding::problem(
            "privileges",
            "the account may not create the tables",
            "have them made from `counter schema`, or grant it CREATE",
        )),
        Err(failure) => Err(failure),
    }
}

/// The statements are not meant to run, so a strict server may object to their values too.
fn is_denial(message: &str) -> bool {
    !message.contains("default value")
}
