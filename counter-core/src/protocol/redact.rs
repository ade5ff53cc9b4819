/// A URL with only what is safe to show: no user, password or query.
///
/// It takes text that does not parse too, as that is where a stray `@`, `/` or `?` in a password
/// ends up.
pub fn redact_url(url: &str) -> String {
    let is_scheme = |text: &str| {
        text.bytes()
            .all(|b| b.is_ascii_alphanumeric() || b"+-".contains(&b))
    };
    let Some((scheme, rest)) = url.split_once(':').filter(|(scheme, _)| is_scheme(scheme)) else {
        return "(not a URL)".to_owned();
    };
    let query = rest.find(['?', '#']).unwrap_or(rest.len());
    // An option may follow another mark than `?`.
    let query = rest[..query].find('=').map_or(query, |equals| {
        rest[..equals].rfind(['&', ';', ',', ' ', '/']).unwrap_or(0)
    });
    match rest.rfind('@') {
        None => format!("{scheme}:{}", &rest[..query]),
        Some(at) if at < query => format!("{scheme}://{}", &rest[at + 1..query]),
        // Either side of the `@` may be a secret.
        Some(_) => format!("{scheme}://..."),
    }
}

#[cfg(test)]
mod tests {
    use super::redact_url;

    #[test]
    fn shows_the_place_and_never_the_password() {
        for (url, shown) in [
            ("postgres://u:secret@db:5432/x", "postgres://db:5432/x"),
            ("postgres://db/x?password=secret", "postgres://db/x"),
            ("postgres://db/x?password=se@cret", "postgres://..."),
            ("mysql://u:se/c@ret@db/x", "mysql://db/x"),
            ("mysql://u:se?cret@db/x", "mysql://..."),
            ("sqlite://a/b.db?mode=ro", "sqlite://a/b.db"),
            ("host=db password=se:cret", "(not a URL)"),
        ] {
            assert_eq!(redact_url(url), shown);
        }
    }
}
