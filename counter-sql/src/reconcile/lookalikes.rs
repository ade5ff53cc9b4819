//! A database may group `Rust` and `rust` into one row, which then stands for two counters.

use std::{
    collections::HashSet,
    hash::{BuildHasher, RandomState},
};

use counter_core::{Error, Result};
use unicode_normalization::{UnicodeNormalization, char::is_combining_mark};

use super::differences::{Difference, Differences};

/// More counters without a row than this are compared in several passes.
const IDS_IN_MEMORY: usize = 1_000_000;

/// Fails if a row would change its counter while a counter of nearly the same id has no row.
pub(super) fn check(differences: &mut Differences) -> Result<()> {
    let (passes, hasher) = (
        differences.absent.div_ceil(IDS_IN_MEMORY) as u64,
        RandomState::new(),
    );
    let hash = |it: &Difference| hasher.hash_one(fold(&it.key));
    for pass in 0..passes {
        let mut absent = HashSet::new();
        for difference in differences.counters.read()? {
            let difference = Some(difference?).filter(|it| !it.has_row);
            absent.extend(
                difference
                    .as_ref()
                    .map(hash)
                    .filter(|it| it % passes == pass),
            );
        }
        let is_twin = |it: &Difference| it.has_row && absent.contains(&hash(it));
        let Some(row) = find(differences, is_twin)? else {
            continue;
        };
        if let Some(twin) = find(differences, |it| {
            !it.has_row && fold(&it.key) == fold(&row.key)
        })? {
            return Err(Error::invalid(format!(
                "the recount's row for {} could stand for {} too, which has no row of its own; \
                 make the query tell the two apart (on MySQL, group by `BINARY id`), or remove \
                 the counter that is wrong",
                row.key()?,
                twin.key()?
            )));
        }
    }
    Ok(())
}

fn find(all: &mut Differences, is_it: impl Fn(&Difference) -> bool) -> Result<Option<Difference>> {
    all.counters
        .read()?
        .find(|it| it.as_ref().map_or(true, &is_it))
        .transpose()
}

/// The id without what collations and numeric types ignore: case, accents, padding, leading zeros.
fn fold(key: &str) -> String {
    let id = key.rsplit('\0').next().unwrap_or_default().trim_end();
    match id.parse::<i128>() {
        Ok(number) => number.to_string(),
        Err(_) => id
            .nfkd()
            .filter(|it| !is_combining_mark(*it))
            .flat_map(char::to_lowercase)
            .map(|it| match it {
                'ß' => 's',
                // To MariaDB's usual collation all emoji are one character.
                '\u{10000}'.. => char::REPLACEMENT_CHARACTER,
                other => other,
            })
            .collect::<String>()
            // Other collations take ß for ss.
            .replace("ss", "s"),
    }
}

#[test]
fn ids_that_some_collation_takes_for_one_fold_alike() {
    for (one, other) in [
        ("Rust", "rust "),
        ("é", "e"),
        ("007", "7"),
        ("👍", "👎"),
        ("Straße", "Strase"),
        ("Straße", "Strasse"),
    ] {
        assert_eq!(fold(one), fold(other));
    }
    assert_ne!(fold("rust"), fold("rest"));
}
