/// The Cargo feature of the SQL database that a URL names, and the URL after its scheme's colon.
///
/// It knows the schemes that other tools write, such as `jdbc:postgresql:` and `mysql+pymysql:`.
pub fn sql_scheme(url: &str) -> Option<(&'static str, &str)> {
    let (scheme, rest) = url.strip_prefix("jdbc:").unwrap_or(url).split_once(':')?;
    let feature = match scheme.split('+').next()? {
        "sqlite" | "sqlite3" => "sqlite",
        "postgres" | "postgresql" | "postgis" | "pgsql" => "postgres",
        "mysql" | "mysql2" | "mariadb" | "trilogy" => "mysql",
        _ => return None,
    };
    Some((feature, rest))
}
