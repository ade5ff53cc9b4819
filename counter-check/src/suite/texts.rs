//! Text that stores tend to get wrong.

/// In each family, some collation, escaping or pattern takes one text for another.
pub(super) const FAMILIES: &[[&str; 4]] = &[
    ["a", "A", "ab", "b"],
    ["a", "a ", " a", " "],
    ["e", "é", "e\u{301}", "É"],
    ["ss", "ß", "s", "ſ"],
    ["😀", "😁", "😀😁", "\u{fffd}"],
    ["'", "''", "\"", "'; --"],
    ["\\", "\\\\", "\\%", "\\0"],
    ["%", "_", "%_", "x"],
    ["*", "?", "[a]", "a"],
    ["{a}", "{}", "}{", "{a}b"],
    ["a", "a\u{1}", "a\t", "a\r\n"],
    [
        "\u{10ffff}",
        "\u{10ffff}\u{10ffff}",
        "\u{10ffff}a",
        "\u{ffff}",
    ],
    ["\u{d7ff}", "\u{e000}", "\u{7f}", "\u{80}"],
    ["1", "01", "1.0", "10"],
    ["NULL", "null", "\\N", "$1"],
    ["a:b", "a", ":b", "a,b"],
];

/// Every awkward text, each once, in byte order.
pub(super) fn awkward() -> Vec<&'static str> {
    let mut texts = FAMILIES.as_flattened().to_vec();
    texts.sort_unstable();
    texts.dedup();
    texts
}

/// `bytes` of text that no index can shrink by compressing. Texts of one length differ only in
/// `last`, which an index over a prefix misses.
pub(super) fn incompressible(bytes: usize, last: char) -> String {
    let mut random = fastrand::Rng::with_seed(bytes as u64);
    let body = std::iter::repeat_with(|| random.char('!'..='~'));
    body.take(bytes - last.len_utf8()).chain([last]).collect()
}
