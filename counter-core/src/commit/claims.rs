//! The first step of a chunk in a partitioned store. The writer's row takes the chunk's number and tag
//! before any partition takes its deltas, so two copies of a journal cannot share one number.

use std::iter;

use futures_util::FutureExt;

use super::{
    Session, Step, Transactions, Wait,
    doubt::{Doubt, commit_on, risk},
    loading::load,
    settle::Delivery,
};
use crate::{
    Result,
    rules::{Effects, Wanted, writers},
    settle::{Chunk, Disposition, Settlement},
};

impl Transactions {
    /// Moves the writer's mark up to the chunk, however far behind it is, and leaves the deltas and
    /// reads to the caller. It lists the writer again if that is retired or unknown: sending the chunk
    /// under a new id would double what some partitions already have.
    pub async fn claim(&self, chunk: &Chunk) -> Result<Settlement> {
        let doubt = Doubt::default();
        let delivery = Delivery { chunk, doubt };
        let claimed = (self.context).repeat(&delivery, |on, it| {
            async { claim(on, it).await.map_err(|why| it.given_up_if_sent(why)) }.boxed()
        });
        self.call(async { claimed.await.map_err(|it| delivery.doubt.explain(it)) })
            .await
    }
}

async fn claim(
    session: &mut dyn Session,
    Delivery { chunk, doubt }: &Delivery<'_>,
) -> Step<Settlement> {
    session.begin(Wait::Long).await?;
    let stored = load(session, &Wanted::Writer(chunk.writer())).await?.writer;
    let mut row = stored.map(|(_, row)| row);
    let mark = row.as_ref().map_or(0, |it| it.mark);
    let applies = chunk.number() > mark;
    if applies || chunk.opens_writer() {
        writers::list_again(row.get_or_insert_default());
    }
    let disposition = match applies {
        true => Disposition::Applied,
        false => writers::judge(chunk, row.as_ref()),
    };
    let mut row = row.unwrap_or_default();
    if applies {
        writers::advance(&mut row, chunk, Vec::new());
    }
    if let Disposition::Applied | Disposition::Skipped = disposition {
        let effects = Effects {
            writer: Some(writers::hear(&mut row, chunk)),
            ..Effects::default()
        };
        session.store(&effects).await?;
        risk(iter::once(doubt).filter(|_| applies), commit_on(session)).await?;
    } else {
        session.rollback().await?;
    }
    let answer = writers::answer(chunk, disposition, row, Vec::new());
    Ok(answer.with_mark_behind(mark, chunk.number().saturating_sub(1)))
}
