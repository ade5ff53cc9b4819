//! Which batches memory can answer.

use counter_core::{Action, Batch, Key, Operation};

use crate::{WriteBehindConfig, ledger::Spend};

/// A capped add that escrow can serve.
pub(crate) fn one<'a>(
    key: &'a Key,
    delta: i64,
    cap: i64,
    config: &WriteBehindConfig,
) -> Option<Spend<'a>> {
    let most = *config.escrow.get(key.name())?;
    (1..=most).contains(&delta).then_some(Spend {
        key,
        delta,
        cap,
        most,
    })
}

/// The capped adds that escrow can serve and that are alone on their keys, in key order.
pub(crate) fn drawable<'a>(batch: &'a Batch, config: &WriteBehindConfig) -> Vec<Spend<'a>> {
    let operations = batch.operations().iter();
    let mut escrowed =
        Vec::from_iter(operations.filter(|it| config.escrow.contains_key(it.key().name())));
    escrowed.sort_unstable_by_key(|it| it.key());
    let spend = |on_key: &[&'a Operation]| match (on_key.len(), on_key[0].action()) {
        (
            1,
            &Action::Add {
                delta,
                cap: Some(cap),
                ..
            },
        ) => one(on_key[0].key(), delta, cap, config),
        _ => None,
    };
    escrowed
        .chunk_by(|a, b| a.key() == b.key())
        .filter_map(spend)
        .collect()
}

/// The batch's capped adds in key order, or `None` if the backing store has to decide it.
pub(crate) fn of<'a>(batch: &'a Batch, config: &WriteBehindConfig) -> Option<Vec<Spend<'a>>> {
    if batch.token_text().is_some() {
        return None;
    }
    let (mut spends, operations) = (Vec::new(), batch.operations());
    for operation in operations {
        let Action::Add {
            delta,
            floor: None,
            cap,
        } = *operation.action()
        else {
            return None;
        };
        if let Some(cap) = cap {
            spends.push(one(operation.key(), delta, cap, config)?);
        }
    }
    spends.sort_unstable_by_key(|spend| spend.key);
    // A second operation on a capped key would change the value that its cap is judged by.
    let is_capped = |key: &Key| spends.binary_search_by_key(&key, |it| it.key).is_ok();
    let on_capped_keys = operations.iter().filter(|it| is_capped(it.key())).count();
    let is_repeated = spends.windows(2).any(|pair| pair[0].key == pair[1].key);
    (on_capped_keys == spends.len() && !is_repeated).then_some(spends)
}
