//! Checks a deployment, and changes nothing.

use counter_core::{Error, Finding, Result, Severity, protocol::TokioClock};

use crate::{
    SqlConfig,
    protocol::{Failure, Step, retrying},
    sql::{
        Family,
        dial::{Dialed, Dialer},
        locate::{Located, locate},
        migrate,
        opening::{self, find_meta},
        schema::FORMAT,
        wire::Wire,
    },
    tls::Mode,
};

const FIRST_WRITE: &str =
    "the first write creates one; if you expected one, check the URL and the table prefix";

impl SqlConfig {
    /// Checks the server, the connection, the tables and the account's rights. It changes nothing
    /// and creates no store; whatever goes wrong is one of the findings.
    pub async fn examine(&self) -> Vec<Finding> {
        let config = self.clone().create_missing(false);
        let dialer = match config.validate().and_then(|()| Dialer::new(&config)) {
            Ok(dialer) => dialer,
            // Only a SQLite file's absence shows this early.
            Err(error)
                if Dialer::new(&config.clone().create_missing(true)).is_ok()
                    && config.validate().is_ok() =>
            {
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
        let clock = TokioClock::default();
        let examined = retrying(&clock, dialer.patience(), || examine(&dialer, &config));
        examined.await.unwrap_or_else(|error| {
            vec![failed(
                "connection",
                &error,
                "check the URL, the account, and that the database is running and can be reached",
            )]
        })
    }

    /// The SQL that would bring the store's tables up to this release's format, for those who run
    /// their own migrations. It is empty if they are up to date, and it changes nothing.
    ///
    /// # Errors
    /// As [`SqlStore::open`](crate::SqlStore::open); also if there is no store.
    pub async fn migration(&self) -> Result<String> {
        let config = self.clone().create_missing(false);
        config.validate()?;
        let dialer = Dialer::new(&config)?;
        retrying(&TokioClock::default(), dialer.patience(), || async {
            let (mut dialed, Located { tables, .. }, meta) =
                opening::look(&dialer, &config, false).await?;
            match meta
                .ok_or_else(|| Failure::Rejected(opening::absent(&dialer, &tables)))?
                .format
            {
                FORMAT.. => Ok(String::new()),
                _ => migrate::script(dialed.wire.as_mut(), &tables).await,
            }
        })
        .await
    }
}

async fn examine(dialer: &Dialer, config: &SqlConfig) -> Step<Vec<Finding>> {
    let Dialed {
        mut wire,
        mut server,
    } = dialer.dial().await?;
    if wire.family() != Family::Sqlite {
        server.findings.push(privacy(dialer.address.tls.mode));
    }
    let is_too_old = |it: &Finding| it.check() == "version" && it.severity() == Severity::Problem;
    if !server.findings.iter().any(is_too_old) {
        let store = async {
            let located = locate(wire.as_mut(), &mut server, config, &dialer.address).await?;
            examine_store(wire.as_mut(), &located).await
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
    wire.hang_up(false).await;
    Ok(server.findings)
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

async fn examine_store(wire: &mut dyn Wire, located: &Located) -> Step<Vec<Finding>> {
    let tables = &located.tables;
    let Some(meta) = find_meta(wire, located, false).await? else {
        let absent = Finding::warning(
            "store",
            format!(
                "there is no store yet, as there is no table {}",
                tables.meta
            ),
            FIRST_WRITE,
        );
        return Ok(vec![absent, right_to_create(wire, located).await?]);
    };
    let store = format!(
        "the store {} is in {}, in format {}",
        meta.id, tables.meta, meta.format
    );
    let mut findings = vec![match meta.format < FORMAT {
        true => Finding::warning(
            "store",
            store,
            "open it once, or run `counter migrate`, with an account that may alter the tables",
        ),
        false => Finding::fine("store", store),
    }];
    let mut denied = Vec::new();
    if wire.family() == Family::Sqlite && !opening::is_writable(wire).await? {
        let remedy = "to count, open it without mode=ro or immutable, as a user who may write the file and its folder";
        findings.push(Finding::warning(
            "privileges",
            "the file can only be read",
            remedy,
        ));
        return Ok(findings);
    }
    for (name, table, column) in tables.all() {
        if !located.present.contains(&name) {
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
        let needed = if *table == tables.meta {
            2
        } else {
            statements.len()
        };
        for (right, statement) in &statements[..needed] {
            match wire.execute(&format!("EXPLAIN {statement}").into()).await {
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

async fn right_to_create(wire: &mut dyn Wire, located: &Located) -> Step<Finding> {
    let (family, meta) = (wire.family(), &located.tables.meta);
    let question = match (family, meta.rsplit_once('.')) {
        (Family::Postgres, Some((schema, _))) if !located.lacks_schema => format!(
            "SELECT 1 WHERE has_schema_privilege(CAST(CAST({} AS TEXT) AS regnamespace), 'CREATE')",
            family.literal(schema)
        ),
        (Family::Postgres, _) => {
            "SELECT 1 WHERE has_database_privilege(current_database(), 'CREATE')".to_owned()
        }
        // Preparing a statement checks the rights that it needs, and does not run it.
        (Family::Mysql, _) => format!(
            "SET @counter_probe = CONVERT({} USING utf8mb4); PREPARE counter_probe FROM @counter_probe; SELECT 1",
            family.literal(&format!("CREATE TABLE {meta} (id INT)"))
        ),
        (Family::Sqlite, _) => "SELECT 1".to_owned(),
    };
    match wire.execute(&question.into()).await {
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
