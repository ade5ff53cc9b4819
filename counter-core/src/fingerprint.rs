use sha2::{Digest, Sha256};

use crate::{Action, Batch};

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

    fn bound(&mut self, bound: Option<i64>) -> &mut Self {
        match bound {
            Some(number) => self.byte(1).number(number),
            None => self.byte(0),
        }
    }
}
