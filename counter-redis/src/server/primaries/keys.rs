//! Where a partition is: its slot and its two keys. Both are a stored format.

use std::sync::LazyLock;

use counter_core::Partitions;

const SLOT_BITS: u32 = Partitions::MOST.ilog2();

/// For each slot, the lowest number whose decimal digits a Cluster hashes to it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let (mut tags, mut left) = (vec![u32::MAX; Partitions::MOST.into()], Partitions::MOST);
    let (mut number, mut digits) = (0, itoa::Buffer::new());
    while left > 0 {
        let hash = crc16::State::<crc16::XMODEM>::calculate(digits.format(number).as_bytes());
        let tag = &mut tags[usize::from(hash % Partitions::MOST)];
        left -= u16::from(*tag == u32::MAX);
        (*tag, number) = (number.min(*tag), number + 1);
    }
    tags
});

/// With its bits reversed, any number of partitions lies evenly over the slots.
pub(super) fn slot(partition: u16) -> u16 {
    partition.reverse_bits() >> (u16::BITS - SLOT_BITS)
}

/// Both always exist. While its slot moves, a script that names a missing key runs on neither node.
pub(super) fn keys(prefix: &str, partition: u16) -> [String; 2] {
    let tag = TAGS[usize::from(slot(partition))];
    ["rows", "entries"].map(|part| format!("{prefix}{{{tag}}}:{part}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_keys_of_a_partition_never_change() {
        assert_eq!([0, 1, 2, 3].map(slot), [0, 8192, 4096, 12288]);
        assert_eq!(keys("c:", 0), ["c:{3560}:rows", "c:{3560}:entries"]);
    }
}
