//! The stored format. Where a counter is must never change, and old rows must keep their meaning.

use counter_core::{Partitions, Result};

#[test]
fn ids_keep_their_partitions() -> Result<()> {
    let partitions = Partitions::new(1_024)?;
    let ids = ["42", "post:42", "{42}", "a{42}b{7}", "{}42", "{42", "é"];
    assert_eq!(
        ids.map(|id| partitions.of_id(id)),
        [896, 518, 896, 896, 91, 633, 464]
    );
    Ok(())
}

#[test]
fn numbered_ids_spread_evenly() -> Result<()> {
    let partitions = Partitions::new(64)?;
    for (prefix, step) in [("", 1), ("post:", 1), ("", 1_000), ("user-", 64)] {
        let mut counts = [0; 64];
        for number in 0..64_000 {
            counts[usize::from(partitions.of_id(&format!("{prefix}{}", number * step)))] += 1;
        }
        assert!(
            counts.iter().all(|it| (850..1_150).contains(it)),
            "{counts:?}"
        );
    }
    Ok(())
}
