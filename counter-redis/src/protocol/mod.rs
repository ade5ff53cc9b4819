//! The cache's protocol over its ports, for the model checker to drive.
//!
//! Exempt from the compatibility promise.
//!
//! The backing store decides every write, and whoever learns a reading from it publishes that
//! reading before answering. An entry answers only once it is *filled*, by a read that began after
//! the entry was created. So a filled entry is never behind an answer already given. It
//! answers only to clients that know its *witness*, which ties it to one database.

mod driver;
mod lanes;
mod link;
mod load;
mod lookup;
mod port;
mod publish;
mod timing;
mod witness;

pub(crate) use self::{
    driver::{check_backing, lanes},
    lanes::Lanes,
    lookup::Found,
    timing::GROUP_KEYS,
    witness::Era,
};
pub use self::{
    port::{Claim, Connection, Connector, Nonce, Posting, Update, Witness},
    timing::Timing,
};
pub use crate::{
    open::cache,
    server::{RedisConnection, RedisConnector, check_url, read_entry},
};
