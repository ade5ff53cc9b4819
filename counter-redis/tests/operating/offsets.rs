//! A log's position in a store of several partitions.

use counter_core::{
    Batch, ErrorKind,
    offsets::{Advance, Position},
};

use crate::support::{key, open, server, url};

#[tokio::test]
#[ignore = "needs Redis"]
async fn a_stretch_must_keep_to_the_partition_of_its_position() {
    let server = server();
    let (counters, _) = open(&url(&server, 16)).await;
    let position = Position::new(&counters, key("positions", "{shop}log"));
    let stretch = |tag: &str| {
        (0..9).fold(Batch::new(), |batch, id| {
            batch.add(&key("views", format!("{tag}{id}")), 1)
        })
    };
    let error = position.advance(0..9, stretch("")).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Unsupported);
    assert!(counters.names().await.unwrap().is_empty());
    let advanced = position.advance(0..9, stretch("{shop}")).await.unwrap();
    assert!(matches!(advanced, Advance::Applied(_)));
    assert_eq!(position.read().await.unwrap(), 9);
}
