//! The stored format. Where a counter is must never change, and old rows must keep their meaning.

use counter_core::{Batch, Entry, Key, Partitions, Reading, Reason, Result, Selection};

use crate::support::{key, open, own_server};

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

const SOON: &[u8] = b"\x3f\0\0\0\0\0";

fn number(number: i64) -> [u8; 8] {
    number.to_be_bytes()
}

/// A partition of format 1, as docs/formats.md describes it. A new format gets a new sample.
async fn write_format_1(url: &str, fingerprint: [u8; 16]) -> redis::RedisResult<()> {
    let counter = |value, flags: u8| {
        [
            &number(value)[..],
            &number(9),
            &number(2),
            &[0, 0, 0, 0, 1, flags],
        ]
        .concat()
    };
    let token = [
        SOON,
        &fingerprint,
        b"\0\0\0cap\0",
        &number(5),
        &number(0),
        &number(8),
        b"\x01",
    ];
    let rows: [(&[u8], Vec<u8>); 10] = [
        (b"\0#store", [&[7; 16][..], b"\0\x01\0\x01\x02"].concat()),
        (b"\0#floor", number(7).into()),
        (b"n\0\0a", counter(-(1 << 53) - 1, 0)),
        (
            b"n\0p\0held",
            [counter(1, 2), number(4).into(), number(1).into()].concat(),
        ),
        (b"n\0\0removed", counter(0, 3)),
        (b"\0p\x01", b"\xffn\0p\0held\xffn\0\0a\xff".into()),
        (b"\0tspent", token.concat()),
        (
            b"\0rn\0p\0held\0r",
            [b"\0\x01", &number(4)[..], SOON].concat(),
        ),
        (b"\0un\0bill", [&number(0)[..], &[0; 6]].concat()),
        (
            b"\0kn\0bill\0n\0p\0held",
            [b"\x01", &number(1)[..]].concat(),
        ),
    ];
    let entries: [Vec<u8>; 8] = [
        b"\x01".into(),
        [b"\0mn\0\0a\0", &number(1)[..], b"forgotten"].concat(),
        [b"\0mn\0\0a\0", &number(2)[..], b"ann"].concat(),
        b"\0rn\0p\0held\0r".into(),
        [b"\0dn\0p\0held\0", SOON, b"r"].concat(),
        [b"\0e\0", SOON, b"n\0p\0held\0r"].concat(),
        b"\0un\0bill".into(),
        b"\0kn\0bill\0n\0p\0held".into(),
    ];
    let mut all = redis::pipe();
    all.hset_multiple("counters:{3560}:rows", &rows);
    all.zadd_multiple("counters:{3560}:entries", &entries.map(|it| (0, it)));
    let mut server = redis::Client::open(url)?
        .get_multiplexed_async_connection()
        .await?;
    all.exec_async(&mut server).await
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_store_of_format_1_opens() -> Result<()> {
    let (server, a, held) = (
        own_server(&[]),
        key("a"),
        Key::from_parts("n", "p", "held")?,
    );
    let spent = Batch::new().add_capped(&a, 9, 5).token("spent");
    write_format_1(&server.url(), spent.fingerprint())
        .await
        .unwrap();
    let store = open(&server.url()).await?;

    let listed = store.list(&Selection::new("n")).await?;
    assert_eq!(listed, [Entry::new(a.clone(), -(1 << 53) - 1)]);
    assert_eq!(store.members_page(&a, None, 9).await?, ["ann"]);
    assert_eq!(store.read(&key("removed")).await?, Reading::absent(9));
    assert_eq!(store.read(&key("new")).await?, Reading::absent(7));
    let again = store.apply(spent).await?;
    assert_eq!(
        (again.is_replay(), again.reason(), again.value()),
        (true, Some(Reason::Cap), 5)
    );
    assert_eq!(
        store.entry(&held).await?,
        Some(Entry::new(held.clone(), 1).with_units(4, 1))
    );
    assert_eq!(store.reservations_page(None, None, 9).await?[0].amount(), 4);
    assert_eq!(store.consumers().await?[0].consumer().id(), "bill");
    let ended = store.apply(Batch::new().abandon(&held, "r")).await?;
    assert_eq!(ended.reading(&held), Some(Reading::new(5, 10)));
    Ok(())
}
