use counter_core::{Batch, Key};

use crate::key;

/// Databases hold these. They were worked out from the documented encoding by another SHA-256.
#[test]
fn fingerprints_never_change() {
    let k = &Key::new("views", 42).unwrap();
    let dated = &Key::from_parts("浏览", "2026-12-25", "/é").unwrap();
    let new = Batch::new;
    #[rustfmt::skip]
    let golden = [
        (new(),                               0xe3b0c44298fc1c149afbf4c8996fb924),
        (new().add(k, 1),                     0x2c3b64502e31ad4ecf583585d85acaa3),
        (new().add_capped(k, 1, 1_000),       0x3fe62608f0f522698c2c95d33348262f),
        (new().add_floored(k, -2, 0),         0x0766549f8cbbd2fc6c5bd591a880b0bd),
        (new().require(k, ..10),              0x14ad4f9c192aab8a54a16964787a986e),
        (new().join(k, "user:7"),             0xb643f5135283ce37206a5c0363582570),
        (new().join_capped(k, "user:7", 100), 0xd8906102e6faf3e7df778ff1abef4785),
        (new().leave(k, "user:7"),            0xd68d8b85f62f203515429de587ec16b1),
        (new().set(k, -1),                    0x8b7d8d0a13332269df2c640366c1588d),
        (new().remove(k),                     0x14b27631e50b363d90b81de21270444a),
        (new().remove(dated).set(k, 5),       0x8dd86c632c95580896a765f91bd52242),
    ];
    for (batch, digest) in golden {
        assert_eq!(batch.fingerprint(), u128::to_be_bytes(digest), "{batch:?}");
    }
}

#[test]
fn the_order_of_operations_counts_and_the_token_does_not() {
    let (a, b) = (key("a"), key("b"));
    let batch = Batch::new().add(&a, 1).add(&b, 1);
    let reversed = Batch::new().add(&b, 1).add(&a, 1);
    assert_ne!(batch.fingerprint(), reversed.fingerprint());
    assert_eq!(batch.fingerprint(), batch.token("t").fingerprint());
}
