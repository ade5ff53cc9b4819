//! Whether the store is there, with all its partitions.

use counter_core::{
    Finding,
    commit::{Failure, Step},
};

use crate::{
    partitioned::making::{FORMAT, Stage, each},
    server::primaries::routing::Primaries,
};

const PARTITIONS_NAMED: usize = 10;

pub(super) async fn examine(primaries: &Primaries) -> Step<Finding> {
    const CHECK: &str = "store";
    let (setup, first) = (&primaries.locator.dialer.setup, primaries.sign(0).await?);
    let new = primaries.new_identity().map_err(Failure::Rejected)?;
    let signs = each(first.map_or(new, |it| it.0).partitions, |at| {
        primaries.sign(at)
    })
    .await?;
    let Some(&(identity, _)) = signs.iter().flatten().next() else {
        let message = format!("there is no store in {}", setup.place());
        return Ok(match setup.settings.create_missing {
            Some(false) => Finding::problem(
                CHECK,
                message,
                "check the prefix, or turn create_missing on",
            ),
            _ => Finding::fine(
                CHECK,
                format!(
                    "{message}; the first write makes one with {} partitions",
                    new.partitions.count()
                ),
            ),
        });
    };
    let count = identity.partitions.count();
    let is_missing = |at: &u16| {
        signs
            .get(usize::from(*at))
            .is_some_and(|it| it.is_none_or(|it| it.0 != identity))
    };
    let missing = Vec::from_iter((0..count).filter(is_missing).map(|it| it.to_string()));
    Ok(match (first.map(|it| it.1), setup.partitions) {
        (Some(Stage::Restoring), _) => Finding::problem(
            CHECK,
            "a restore into the store is running or was cut off",
            "let it end, or run it again",
        ),
        (_, Some(wanted)) if wanted != identity.partitions => Finding::problem(
            CHECK,
            format!(
                "the store has {count} partitions, and the URL asks for {}",
                wanted.count()
            ),
            "take that option out; only a dump and a restore can change the number",
        ),
        (Some(Stage::Making), _) => Finding::fine(
            CHECK,
            "the store is half made, and the next opening completes it",
        ),
        _ if missing.is_empty() => Finding::fine(
            CHECK,
            format!("the store has format {FORMAT}, and all of its {count} partitions"),
        ),
        _ => {
            let first = missing[..missing.len().min(PARTITIONS_NAMED)].join(", ");
            let message = format!(
                "{} of the store's {count} partitions have vanished, starting with {first}",
                missing.len()
            );
            match setup.is_volatile {
                true => Finding::warning(
                    "partitions",
                    message,
                    "they start again, empty, at the next opening",
                ),
                false => Finding::problem(
                    "partitions",
                    message,
                    "bring their data back, or add volatile=true to the URL to go on without their counts",
                ),
            }
        }
    })
}
