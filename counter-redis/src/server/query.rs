//! A URL's options, under our names and those of other clients. Each is honoured or refused.

use std::collections::BTreeMap;

use url::form_urlencoded;

/// Our name for each option, and then the others.
const SPELLINGS: &[&[&str]] = &[
    &["prefix"],
    &["ttl"],
    &["timeout"],
    &["partitions"],
    &["replicas"],
    &["volatile"],
    &["db", "database"],
    &["user", "username"],
    &["pass", "password"],
    &["password_file"],
    &["client_name", "clientname"],
    &["protocol"],
    &["proxy"],
    &["family"],
    &["tls", "ssl"],
    &["ca_file", "ssl_ca_certs"],
    &["cert_file", "ssl_certfile"],
    &["key_file", "ssl_keyfile"],
    &["ssl_cert_reqs"],
    &["ssl_check_hostname"],
    &["sentinel_username"],
    &["sentinel_password"],
];

/// The options that nobody has taken yet.
pub(super) struct Query(BTreeMap<&'static str, String>);

impl Query {
    pub fn parse(query: &str) -> Result<Self, String> {
        let mut options = BTreeMap::new();
        // A stray `?` or `&` in a password makes the rest of it look like an option.
        let mut may_be_secret = query.contains('@');
        for (name, value) in form_urlencoded::parse(query.as_bytes()) {
            let is_meant = |names: &&&[&str]| names.iter().any(|it| it.eq_ignore_ascii_case(&name));
            let Some(&&[ours, ..]) = SPELLINGS.iter().find(is_meant) else {
                return Err(unknown((!may_be_secret).then_some(&name)));
            };
            may_be_secret |= matches!(ours, "pass" | "sentinel_password");
            let earlier = options.insert(ours, value.to_string());
            if earlier.is_some_and(|earlier| earlier != value) {
                return Err(format!("it gives {ours} twice; keep one"));
            }
        }
        Ok(Self(options))
    }

    pub fn take(&mut self, name: &str) -> Option<String> {
        self.0.remove(name)
    }

    /// What an option means, by the list of its values; `otherwise` completes the refusal.
    pub fn take_choice<T: Copy>(
        &mut self,
        name: &str,
        choices: &[(&str, T)],
        otherwise: &str,
    ) -> Result<Option<T>, String> {
        let meaning = |value: String| {
            let chosen = choices.iter().find(|it| it.0.eq_ignore_ascii_case(&value));
            (chosen.map(|it| it.1)).ok_or_else(|| format!("its {name} {otherwise}"))
        };
        self.take(name).map(meaning).transpose()
    }

    pub fn take_flag(&mut self, name: &str) -> Result<Option<bool>, String> {
        let choices = [("true", true), ("1", true), ("false", false), ("0", false)];
        self.take_choice(name, &choices, "must be true or false")
    }

    /// Refuses what is left, which belongs to another kind of URL.
    pub fn finish(self) -> Result<(), String> {
        match self.0.into_keys().next() {
            None => Ok(()),
            Some(name) if name.starts_with("sentinel") => {
                Err(format!("its {name} needs redis+sentinel://"))
            }
            Some(name) => Err(format!("its {name} needs TLS, so start it with rediss://")),
        }
    }
}

fn unknown(name: Option<&str>) -> String {
    let shown = name.map(|name| format!(" {name:?}")).unwrap_or_default();
    let known = Vec::from_iter(SPELLINGS.iter().map(|names| names[0])).join(", ");
    format!("it has an unknown option{shown}; take it out, or use one of {known}")
}
