use counter_core::protocol::redact_url;

/// People paste passwords without escaping them.
#[test]
fn no_punctuation_in_a_password_brings_it_out() {
    let marks = ["", "@", "/", "?", "#", ":", "://", "&", "%", " ", "é"];
    for (first, second) in marks.iter().flat_map(|a| marks.map(|b| (a, b))) {
        let password = format!("SECRET{first}SECRET{second}SECRET");
        for url in [
            format!("postgres://user:{password}@db:5432/app"),
            format!("postgres://user:{password}@db/app?sslmode=require"),
            format!("postgres://db/app?password={password}"),
            format!("postgres://user@db/app?password={password}"),
            format!("postgres://db/app&password={password}"),
            format!("mysql://db:3306;password={password}"),
            format!("redis://db:6379,password={password}"),
            format!("redis://:{password}@db"),
            format!("redis+unix:///run/redis.sock?pass={password}"),
            format!("jdbc:mysql://user:{password}@db/app"),
            format!(" mysql://user:{password}@db/app"),
            format!("user:{password}@db/app"),
            format!("host=db password={password}"),
        ] {
            let shown = redact_url(&url);
            assert!(!shown.contains("SECRET"), "{url} is shown as {shown}");
        }
    }
}
