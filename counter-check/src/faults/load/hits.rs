//! Hit counts on keys of very unequal popularity.

use counter_core::{Batch, Key, Result};
use fastrand::Rng;

use super::worker::Worker;
use crate::{
    faults::{failure::Failure, workload::Repertoire},
    history::{Request, Response},
};

const POSTS: usize = 100;
/// Their tag keeps them in one partition, so that a batch can change both.
const PAIR: [&str; 2] = ["{pair}0", "{pair}1"];

pub fn hottest_key() -> Result<Key> {
    Key::new("views", 0)
}

pub fn keys() -> Result<Vec<Key>> {
    let views = (0..POSTS).map(|id| Key::new("views", id));
    let others = PAIR.map(|id| Key::new("pair", id));
    views.chain([Key::new("clicks", 0)]).chain(others).collect()
}

pub async fn hit(worker: &Worker, random: &mut Rng) -> Result<Response, Failure> {
    // The inverse of Zipf's distribution with exponent 1, to a close approximation.
    let rank = ((POSTS + 1) as f64).powf(random.f64()) as usize - 1;
    let key = Key::new("views", rank.min(POSTS - 1))?;
    Ok(match random.u32(..200) {
        0 if worker.repertoire == Repertoire::Everything => click(worker, random).await?,
        1..5 if worker.repertoire != Repertoire::SingleAdds => {
            let pair = Batch::new().add(&Key::new("pair", PAIR[0])?, 1);
            worker
                .apply(pair.add(&Key::new("pair", PAIR[1])?, 1))
                .await?
        }
        5..25 => worker.apply(Batch::new().add(&key, 1)).await?,
        25..85 => worker.read(key).await?,
        // `record` would drop the value, which a program may tell.
        _ if worker.repertoire == Repertoire::SingleAdds => {
            worker.apply(Batch::new().add(&key, 1)).await?
        }
        _ => {
            let request = Request::Apply(Batch::new().add(&key, 1));
            worker
                .call(request, worker.counters.record(&key, 1))
                .await?
        }
    })
}

/// An add under a token, which is repeated if its outcome is unknown.
async fn click(worker: &Worker, random: &mut Rng) -> Result<Response, Failure> {
    let add = Batch::new().add(&Key::new("clicks", 0)?, 1);
    let add = add.token(format!("{:016x}", random.u64(..)));
    Ok(match worker.apply(add.clone()).await? {
        Response::Unknown => worker.apply(add).await?,
        response => response,
    })
}
