//! As much of an EDN or JSON value as a counter's history needs.

use std::{borrow::Cow, fmt};

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub enum Form<'t> {
    /// Also a field that is left out.
    #[default]
    Nil,
    Bool(bool),
    Integer(i64),
    /// With its colon.
    Keyword(&'t str),
    Text(Cow<'t, str>),
    List(Vec<Self>),
    /// Keys and values in turn.
    Map(Vec<Self>),
    /// Anything else, described.
    Other(&'static str),
}

impl Form<'_> {
    /// Database drivers hand whole numbers over as `5N`, `5M` and `5.0` too.
    pub fn number(text: &str) -> Self {
        let text = text.strip_suffix(['N', 'M']).unwrap_or(text);
        let (whole, fraction) = text.split_once('.').unwrap_or((text, ""));
        // Clojure reads 010 as 8, and EDN forbids it.
        let is_padded = matches!(
            whole.trim_start_matches(['+', '-']).as_bytes(),
            [b'0', _, ..]
        );
        match whole.parse() {
            Ok(number) if !is_padded && fraction.bytes().all(|it| it == b'0') => {
                Self::Integer(number)
            }
            _ => Self::Other("a number that is no 64-bit integer"),
        }
    }

    /// A keyword, or the string that JSON has in its place.
    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Keyword(name) => Some(&name[1..]),
            Self::Text(text) => Some(text.trim_start_matches(':')),
            _ => None,
        }
    }

    /// A spelling that no other form has. `None` if too little of it was kept to tell it from others.
    pub fn identity(&self) -> Option<String> {
        Some(match self {
            Self::Integer(number) => number.to_string(),
            Self::Keyword(name) => (*name).to_owned(),
            Self::Text(text) if is_word(text) => text.to_string(),
            Self::Text(text) => format!("{text:?}"),
            Self::List(items) => {
                let items: Option<Vec<_>> = items.iter().map(Self::identity).collect();
                format!("[{}]", items?.join(" "))
            }
            _ => return None,
        })
    }
}

fn is_word(text: &str) -> bool {
    text.starts_with(char::is_alphabetic)
        && text
            .chars()
            .all(|c| c.is_alphanumeric() || "-_.".contains(c))
}

/// For messages, so it is kept short.
impl fmt::Display for Form<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nil => f.write_str("missing"),
            Self::Bool(truth) => write!(f, "{truth}"),
            Self::Integer(number) => write!(f, "{number}"),
            Self::Keyword(name) => write!(f, "{name:.60}"),
            Self::Text(text) => write!(f, "{:?}", &text[..text.floor_char_boundary(60)]),
            Self::List(items) => write!(f, "a list of {}", items.len()),
            Self::Map(_) => f.write_str("a map"),
            Self::Other(what) => f.write_str(what),
        }
    }
}
