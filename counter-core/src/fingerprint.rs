use sha2::{Digest, Sha256};

use crate::{Action, Batch, OnExpiry, ReservationStep};

impl Batch {
    /// Identifies the operations, so that a store can tell a token's replay from its misuse.
    ///
    /// Stores keep it, so the encoding is fixed. It is the first 16 bytes of the SHA-256 of, for
    /// each operation, its [encoded key](crate::Key::encoded), a NUL, and then:
    ///
    /// | action | bytes |
    /// |---|---|
    /// | add | `a`, delta, floor, cap |
    /// | require | `q`, min, max |
    /// | join | `j`, member, NUL, cap |
    /// | leave | `l`, member, NUL |
    /// | set | `s`, value |
    /// | remove | `r` |
    /// | raise | `h`, the least value |
    /// | reserve | `v`, id, NUL, `r`, amount, cap, ttl in milliseconds, the byte 1 if expiry charges and else 0 |
    /// | commit | `v`, id, NUL, `c`, the cost as a bound |
    /// | cancel | `v`, id, NUL, `x` |
    /// | abandon | `v`, id, NUL, `a` |
    /// | extend | `v`, id, NUL, `e`, ttl in milliseconds |
    ///
    /// A number is 8 bytes, big-endian. A bound is the byte 0 if absent, else 1 and the number.
    pub fn fingerprint(&self) -> [u8; 16] {
        let mut encoding = Encoding(Sha256::new());
        for operation in self.operations() {
            encoding.text(operation.key().encoded());
            match operation.action() {
                Action::Add { delta, floor, cap } => {
                    encoding.byte(b'a').number(*delta).bound(*floor).bound(*cap)
                }
                Action::Require { min, max } => encoding.byte(b'q').number(*min).number(*max),
                Action::Join { member, cap } => encoding.byte(b'j').text(member).bound(*cap),
                Action::Leave { member } => encoding.byte(b'l').text(member),
                Action::Set { value } => encoding.byte(b's').number(*value),
                Action::Remove => encoding.byte(b'r'),
                Action::Raise { at_least } => encoding.byte(b'h').number(*at_least),
                Action::Reservation { id, step } => encoding.byte(b'v').text(id).step(*step),
            };
        }
        let digest = encoding.0.finalize();
        std::array::from_fn(|index| digest[index])
    }
}

struct Encoding(Sha256);

impl Encoding {
    fn byte(&mut self, byte: u8) -> &mut Self {
        self.0.update([byte]);
        self
    }

    fn text(&mut self, text: &str) -> &mut Self {
        self.0.update(text);
        self.byte(0)
    }

    fn number(&mut self, number: i64) -> &mut Self {
        self.0.update(number.to_be_bytes());
        self
    }

    fn step(&mut self, step: ReservationStep) -> &mut Self {
        match step {
            ReservationStep::Reserve {
                amount,
                cap,
                ttl,
                on_expiry,
            } => {
                self.byte(b'r')
                    .number(amount)
                    .number(cap)
                    .number(ttl.as_millis() as i64);
                self.byte((on_expiry == OnExpiry::Charge).into())
            }
            ReservationStep::Commit { actual, .. } => self.byte(b'c').bound(actual),
            ReservationStep::Cancel { .. } => self.byte(b'x'),
            ReservationStep::Abandon => self.byte(b'a'),
            ReservationStep::Extend { ttl } => self.byte(b'e').number(ttl.as_millis() as i64),
        }
    }

    fn bound(&mut self, bound: Option<i64>) -> &mut Self {
        match bound {
            Some(number) => self.byte(1).number(number),
            None => self.byte(0),
        }
    }
}
