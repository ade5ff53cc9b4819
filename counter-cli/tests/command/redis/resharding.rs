//! Four counts into three primaries, while a third of the slots move.
//!
//! They count the words of the manual, unless `COUNTER_TEST_INPUT` names a file with other lines. An empty slot
//! takes some milliseconds to move and changes nothing, so only with such a file do all of those move too.

use std::{
    collections::BTreeMap,
    env, fs,
    io::Write,
    process::Child,
    sync::atomic::{AtomicUsize, Ordering::SeqCst},
    thread,
    time::Instant,
};

use counter_check::servers::{Cluster, Kind, SLOTS, Server};

use crate::shell::{Shell, finish, wait_for};

/// The input is let in by parts, each when another partition is half moved. A third of 64 are.
const PARTS: usize = 24;
/// The slot of each partition is a multiple of this.
const SLOTS_APART: usize = SLOTS as usize / 64;

fn input() -> Vec<String> {
    if let Some(path) = env::var_os("COUNTER_TEST_INPUT") {
        let text = fs::read_to_string(path).unwrap();
        return text
            .lines()
            .filter(|it| !it.trim().is_empty())
            .map(str::to_owned)
            .collect();
    }
    let pages = fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../docs")).unwrap();
    let pages = pages.map(|it| it.unwrap().path());
    let pages = pages.filter(|it| it.extension().is_some_and(|it| it == "md"));
    let text = String::from_iter(pages.map(|it| fs::read_to_string(it).unwrap()));
    text.split_whitespace().map(str::to_owned).collect()
}

/// How many commands the primaries have turned down as another's, or as those of a slot that is half moved.
fn redirections(cluster: &Cluster) -> [u64; 2] {
    let count = |code: &str| {
        let count = |node: &Server| {
            let field = node.info(&format!("errorstat_{code}")).unwrap();
            field.trim_start_matches("count=").parse().unwrap_or(0)
        };
        cluster.nodes().iter().map(count).sum::<u64>()
    };
    [count("MOVED"), count("ASK") + count("TRYAGAIN")]
}

#[test]
#[ignore = "needs Redis"]
fn four_counts_stay_exact_while_a_third_of_the_slots_move() {
    let (cluster, lines) = (Cluster::start(Kind::Redis).unwrap(), input());
    let shell = Shell::new().with("COUNTER_DB", cluster.url());
    let parts = Vec::from_iter(
        lines
            .chunks(lines.len().div_ceil(PARTS))
            .map(|it| it.join("\n") + "\n"),
    );
    // From each primary to the next, so that all three give and take.
    let owners = [0, 1, 2].map(|node| cluster.slots_of(node).unwrap());
    let step = env::var_os("COUNTER_TEST_INPUT").map_or(3 * SLOTS_APART, |_| 3);
    let moves = (0..SLOTS).step_by(step).map(|slot| {
        let owner = owners.iter().position(|it| it.binary_search(&slot).is_ok());
        (slot, (owner.unwrap() + 1) % 3)
    });
    let moves = Vec::from_iter(moves);
    let (started, allowed) = (Instant::now(), AtomicUsize::new(1));
    let feed = |mut count: Child| {
        let mut input = count.stdin.take().unwrap();
        for (at, part) in parts.iter().enumerate() {
            wait_for("the next part", || allowed.load(SeqCst) > at);
            // A count that has failed says why below.
            let _ = input.write_all(part.as_bytes());
        }
        drop(input);
        finish(count)
    };
    let mut moved_partitions = 0;
    thread::scope(|scope| {
        let counts = ["", "", " --write-behind", " --write-behind"].map(|option| {
            let count = shell
                .command(&format!("count words{option}"))
                .spawn()
                .unwrap();
            scope.spawn(|| feed(count))
        });
        wait_for("the first counts", || {
            shell.run("list words").sum() > Some(0)
        });
        let mut mover = cluster.slot_mover().unwrap();
        for &(slot, to) in &moves {
            assert!(mover.begin(slot, to).unwrap());
            if mover.move_key(slot, to).unwrap() {
                let before = redirections(&cluster)[1];
                allowed.fetch_add(1, SeqCst);
                wait_for("a count to meet the half moved partition", || {
                    redirections(&cluster)[1] > before
                });
                assert!(mover.move_key(slot, to).unwrap());
                moved_partitions += 1;
            }
            mover.finish(slot, to).unwrap();
        }
        allowed.store(usize::MAX, SeqCst);
        for count in counts {
            assert_eq!(
                count.join().unwrap().fails(0, ""),
                format!("{}\n", lines.len())
            );
        }
    });
    let (took, [moved, half_moved]) = (started.elapsed(), redirections(&cluster));
    assert!(
        moved_partitions == 22 && moved > 0,
        "{moved_partitions} {moved}"
    );

    let mut expected = BTreeMap::<&str, i64>::new();
    lines
        .iter()
        .for_each(|line| *expected.entry(line).or_default() += 4);
    let listed = shell.run("list words").fails(0, "");
    let found = listed.lines().map(|it| it.rsplit_once('\t').unwrap());
    let found = BTreeMap::from_iter(found.map(|(id, value)| (id, value.parse::<i64>().unwrap())));
    let wrong = expected.iter().find(|it| found.get(it.0) != Some(it.1));
    assert_eq!((wrong, found.len()), (None, expected.len()));
    println!(
        "4 x {} lines, {} ids, {took:.1?}; {} slots and {moved_partitions} partitions moved; {moved} MOVED, {half_moved} ASK or TRYAGAIN\n{}",
        lines.len(),
        expected.len(),
        moves.len(),
        shell.run("status").stdout
    );
}
