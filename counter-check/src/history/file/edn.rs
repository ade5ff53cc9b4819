//! Reads what Clojure prints, which is more than EDN.
//!
//! An exception or a nemesis can put anything into an event, such as `##Inf`, `#object[Foo 0x1f]` or
//! a regular expression, and the EDN crates each refuse some of it. Here a form that we have no use
//! for needs only to end.

use std::borrow::Cow;

use super::{ReadError, form::Form};

/// Keeps the recursion within a thread's stack.
const DEEPEST: usize = 200;

struct Reader<'t> {
    text: &'t str,
    rest: &'t str,
    /// Where the outermost form that is being read begins.
    start: usize,
}

/// Hands `note` each form with its offset, or each item of a form that is a vector or a list.
pub fn each_form<'t>(
    text: &'t str,
    mut note: impl FnMut(usize, Form<'t>) -> Result<(), ReadError>,
) -> Result<(), ReadError> {
    let (rest, start, mut closer) = (text, 0, None);
    let mut reader = Reader { text, rest, start };
    loop {
        match (reader.peek(0)?, closer) {
            (None, None) => return Ok(()),
            (None, Some(closer)) => {
                return Err(reader.error(format!("the file ends before the closing {closer}")));
            }
            (Some('['), None) => closer = Some(']'),
            (Some('('), None) => closer = Some(')'),
            (next, _) if next == closer => closer = None,
            _ => {
                note(reader.start, reader.form(0)?)?;
                continue;
            }
        }
        reader.take(1);
    }
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == ','
}

impl<'t> Reader<'t> {
    fn offset(&self) -> usize {
        self.text.len() - self.rest.len()
    }

    fn error(&self, message: String) -> ReadError {
        ReadError::at(self.text, self.offset(), message)
    }

    fn cut_short(&self) -> ReadError {
        ReadError::at(self.text, self.start, "the file ends inside this event")
    }

    fn take(&mut self, bytes: usize) -> &'t str {
        let (taken, rest) = self.rest.split_at(bytes);
        self.rest = rest;
        taken
    }

    fn take_until(&mut self, ends: impl Fn(char) -> bool) -> &'t str {
        self.take(self.rest.find(ends).unwrap_or(self.rest.len()))
    }

    fn token(&mut self) -> &'t str {
        self.take_until(|c| is_blank(c) || "()[]{}\";".contains(c))
    }

    /// The next character that is not blank, nor in a comment, a discarded form or metadata.
    fn peek(&mut self, depth: usize) -> Result<Option<char>, ReadError> {
        if depth > DEEPEST {
            return Err(self.error(format!("forms are nested more than {DEEPEST} deep")));
        }
        loop {
            self.rest = self.rest.trim_start_matches(is_blank);
            if depth == 0 {
                self.start = self.offset();
            }
            if self.rest.starts_with(';') {
                self.take_until(|c| c == '\n' || c == '\r');
            } else if let Some(rest) = self.rest.strip_prefix("#_").or(self.rest.strip_prefix('^'))
            {
                self.rest = rest;
                self.form(depth + 1)?;
            } else {
                return Ok(self.rest.chars().next());
            }
        }
    }

    fn form(&mut self, depth: usize) -> Result<Form<'t>, ReadError> {
        let first = self.peek(depth)?.ok_or_else(|| self.cut_short())?;
        let second = self.rest.chars().nth(1);
        Ok(match (first, second) {
            ('[', _) => Form::List(self.items(']', depth)?),
            ('(', _) => Form::List(self.items(')', depth)?),
            ('{', _) => Form::Map(self.items('}', depth)?),
            (']' | ')' | '}', _) => {
                return Err(self.error(format!("this is not EDN: {first} closes nothing")));
            }
            ('"', _) => self.string()?,
            ('\\', _) => {
                self.take(1 + second.map_or(0, char::len_utf8));
                self.take_until(|c| !c.is_alphanumeric());
                Form::Other("a character")
            }
            ('#', Some('{' | '"')) => {
                self.take(1);
                self.form(depth + 1)?;
                Form::Other("a set or a pattern")
            }
            // A tag, such as the name of a record.
            ('#', second) if !matches!(second, Some('#' | '\'')) => {
                self.token();
                self.form(depth + 1)?
            }
            _ => atom(self.token()),
        })
    }

    fn items(&mut self, closer: char, depth: usize) -> Result<Vec<Form<'t>>, ReadError> {
        self.take(1);
        let mut items = Vec::new();
        while self.peek(depth + 1)? != Some(closer) {
            items.push(self.form(depth + 1)?);
        }
        self.take(1);
        Ok(items)
    }

    fn string(&mut self) -> Result<Form<'t>, ReadError> {
        let mut is_escaped = false;
        let length = self.rest[1..].bytes().position(|byte| {
            let closes = byte == b'"' && !is_escaped;
            is_escaped = byte == b'\\' && !is_escaped;
            closes
        });
        let quoted = self.take(length.ok_or_else(|| self.cut_short())? + 2);
        if !quoted.contains('\\') {
            return Ok(Form::Text(quoted[1..quoted.len() - 1].into()));
        }
        // Clojure prints the escapes that JSON has.
        let text = serde_json::from_str(quoted).map(|text| Form::Text(Cow::Owned(text)));
        Ok(text.unwrap_or(Form::Other("a string that cannot be decoded")))
    }
}

fn atom(token: &str) -> Form<'_> {
    match (token, token.as_bytes()) {
        ("nil", _) => Form::Nil,
        ("true" | "false", _) => Form::Bool(token == "true"),
        (_, [b':', ..]) => Form::Keyword(token),
        (_, [b'0'..=b'9', ..] | [b'+' | b'-', b'0'..=b'9', ..] | [b'#', b'#', ..]) => {
            Form::number(token)
        }
        _ => Form::Other("a symbol"),
    }
}
