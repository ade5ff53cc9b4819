//! Cuts and corrupts journals at any byte. What must happen is worked out from the writes
//! that the file saw, with no knowledge of its format.
//!
//! `PROPTEST_RNG_SEED` and `PROPTEST_CASES` widen the search; without them every run is the same.

use std::time::Duration;

use counter_core::{Batch, ErrorKind, Result};
use counter_memory::JournalMode;
use proptest::{
    collection::vec,
    prelude::*,
    sample::{Index, select},
    test_runner::RngSeed,
};

use crate::{
    file::MemoryFile,
    remote::{Fate, Remote},
    stack::{NO_JOURNAL, Stack, key, keys, manual, stats},
};

const KEYS: usize = 3;

#[derive(Clone, Copy, Debug)]
enum Step {
    Record(usize, i64),
    Batch(i64),
    Flush,
}

#[derive(Clone, Debug)]
struct History {
    mode: JournalMode,
    rewrite_bytes: u64,
    steps: Vec<Step>,
    /// What becomes of a flush during which the process dies.
    last_flush: Option<Fate>,
}

#[derive(Clone, Copy, Debug)]
enum Damage {
    Cut,
    Flip(u8),
}

#[derive(Debug, PartialEq)]
enum Recovery {
    Refused,
    Totals { values: Vec<i64>, cut_bytes: usize },
}

/// One write to the file, since it was last replaced.
struct Write {
    end: usize,
    totals_after: Vec<i64>,
    reached_the_store: bool,
}

async fn act_out(history: &History, remote: &Remote) -> Result<(Vec<u8>, Vec<Write>)> {
    let file = MemoryFile::default();
    let config = manual()
        .journal_mode(history.mode)
        .deadline(Duration::from_millis(5));
    let config = config.journal_rewrite_bytes(history.rewrite_bytes);
    let store = file.open(remote, config).await?;
    let (mut writes, mut totals) = (Vec::<Write>::new(), vec![0; KEYS]);
    let mut replacements = 0;
    let mut observe = |totals: &[i64], reached_the_store| {
        let disk = file.disk();
        if std::mem::replace(&mut replacements, disk.replacements) != disk.replacements {
            writes.clear();
        }
        let end = disk.bytes.as_ref().unwrap().len();
        if writes.last().is_none_or(|last| last.end < end) {
            writes.push(Write {
                end,
                totals_after: totals.to_vec(),
                reached_the_store,
            });
        }
    };
    observe(&totals, false);
    for &step in &history.steps {
        match step {
            Step::Record(id, delta) => {
                store.record(&key(id), delta).await?;
                totals[id] += delta;
            }
            Step::Batch(delta) => {
                let batch = Batch::new().add(&key(0), delta).add(&key(1), -delta);
                assert!(store.apply(batch).await?.is_applied());
                (totals[0], totals[1]) = (totals[0] + delta, totals[1] - delta);
            }
            Step::Flush => store.flush().await?,
        }
        observe(&totals, matches!(step, Step::Flush));
    }
    if let Some(fate) = history
        .last_flush
        .filter(|_| stats(&store).pending_keys > 0)
    {
        remote.link().fates = [fate].into();
        assert!(store.flush().await.is_err(), "the fault did not fire");
        observe(&totals, fate == Fate::ReplyLost);
    }
    file.crash(store);
    Ok((file.bytes(), writes))
}

fn expected(writes: &[Write], damage: Damage, at: usize) -> Recovery {
    let (intact, lost) = writes.split_at(writes.partition_point(|write| write.end <= at));
    let Some(last) = intact.last() else {
        return Recovery::Refused;
    };
    let (is_in_the_middle, length) = match damage {
        Damage::Cut => (false, at),
        Damage::Flip(_) => (lost.len() > 1, writes[writes.len() - 1].end),
    };
    if is_in_the_middle || lost.iter().any(|write| write.reached_the_store) {
        return Recovery::Refused;
    }
    Recovery::Totals {
        values: last.totals_after.clone(),
        cut_bytes: length - last.end,
    }
}

/// `place` picks a byte, given the journal's length. Returns that length and what recovery did.
fn check(history: &History, damage: Damage, place: impl Fn(usize) -> usize) -> (usize, Recovery) {
    let run = async {
        let stack = Stack::volatile(NO_JOURNAL);
        let remote = Remote::to(stack.database().await?);
        let (mut bytes, writes) = act_out(history, &remote).await?;
        let (length, at) = (bytes.len(), place(bytes.len()));
        match damage {
            Damage::Cut => bytes.truncate(at),
            Damage::Flip(bits) => bytes[at] ^= bits,
        }
        let before = stack.stored(&keys(KEYS)).await?;
        let file = MemoryFile::holding(bytes.clone());
        let recovery = match file.open(&remote, manual()).await {
            Ok(store) => {
                let values = store.get_many(&keys(KEYS)).await?;
                store.close().await?;
                assert_eq!(stack.stored(&keys(KEYS)).await?, values);
                // A whole write may have been acknowledged, so its bytes are never deleted.
                let kept = Vec::from_iter(matches!(damage, Damage::Flip(_)).then_some(bytes));
                assert_eq!(file.disk().kept, kept);
                assert_eq!(stats(&store).last_error.is_some(), !kept.is_empty());
                let cut_bytes = stats(&store).journal_cut_bytes as usize;
                Recovery::Totals { values, cut_bytes }
            }
            Err(error) => {
                assert_eq!(error.kind(), ErrorKind::Invalid, "{error}");
                assert_eq!(file.bytes(), bytes);
                assert_eq!(stack.stored(&keys(KEYS)).await?, before);
                Recovery::Refused
            }
        };
        assert_eq!(
            recovery,
            expected(&writes, damage, at),
            "{damage:?} at {at}"
        );
        Result::<_>::Ok((length, recovery))
    };
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    runtime.block_on(run).unwrap()
}

#[test]
fn every_byte_of_one_journal() {
    use Step::*;
    for mode in [JournalMode::Written, JournalMode::Synced] {
        let history = History {
            mode,
            rewrite_bytes: u64::MAX,
            steps: vec![Record(0, 1), Flush, Batch(10), Record(2, 100)],
            last_flush: Some(Fate::RequestLost),
        };
        let (length, _) = check(&history, Damage::Cut, |length| length);
        for damage in [Damage::Cut, Damage::Flip(1)] {
            let is_refused = |at: &usize| check(&history, damage, |_| *at).1 == Recovery::Refused;
            let refused = (0..length).filter(is_refused).count();
            assert!((1..length).contains(&refused), "both outcomes occur");
        }
    }
}

fn histories() -> impl Strategy<Value = History> {
    let step = prop_oneof![
        4 => (0..KEYS, -99..99_i64).prop_map(|(id, delta)| Step::Record(id, delta)),
        2 => (1..99_i64).prop_map(Step::Batch),
        1 => Just(Step::Flush),
    ];
    let mode = select(vec![JournalMode::Written, JournalMode::Synced]);
    let last_flush = select(vec![None, Some(Fate::RequestLost), Some(Fate::ReplyLost)]);
    let parts = (
        mode,
        select(vec![400, u64::MAX]),
        vec(step, 0..20),
        last_flush,
    );
    parts.prop_map(|(mode, rewrite_bytes, steps, last_flush)| History {
        mode,
        rewrite_bytes,
        steps,
        last_flush,
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_cut_of_any_journal(history in histories(), at: Index) {
        check(&history, Damage::Cut, |length| at.index(length + 1));
    }

    #[test]
    fn any_corrupt_byte_of_any_journal(history in histories(), at: Index, bits in 1..=u8::MAX) {
        check(&history, Damage::Flip(bits), |length| at.index(length));
    }
}
