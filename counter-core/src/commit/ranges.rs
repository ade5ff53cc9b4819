//! The queries over several periods, with their deadlines.

use async_trait::async_trait;

use super::{Failure, LONGEST_SEARCH, Step, Transactions};
use crate::{
    Error, ErrorKind, Ranges, Result, Span, VisitTotals,
    limits::{ID_BYTES, check_text},
    protocol::timeout,
};

impl Transactions {
    /// These read whole periods, and so may take far longer than other calls.
    pub async fn long_query<T>(&self, query: impl Future<Output = Step<T>>) -> Result<T> {
        let late = || Error::new(ErrorKind::NotApplied, "the query took more than an hour");
        let answer = timeout(&self.context.clock, LONGEST_SEARCH, query);
        self.call(async { answer.await.ok_or_else(late)?.map_err(Failure::into_error) })
            .await
    }
}

#[async_trait]
impl Ranges for Transactions {
    async fn names(&self) -> Result<Vec<String>> {
        let (context, mut names) = (&self.context, Vec::<String>::new());
        loop {
            let next = || context.database.next_name(names.last().map_or("", |it| it));
            match self.call(context.query(next)).await? {
                Some(name) => names.push(name),
                None => return Ok(names),
            }
        }
    }

    async fn totals(&self, span: &Span, top: Option<usize>, visit: VisitTotals<'_>) -> Result<()> {
        span.validate()?;
        if span.parts().1.is_empty() {
            return self.check_open();
        }
        // It is not tried again, as the visitor would see rows twice.
        self.long_query(self.context.database.totals(span, top, visit))
            .await
    }

    async fn distinct(&self, span: &Span, id: &str) -> Result<u64> {
        span.validate()?;
        check_text("id", id, ID_BYTES)?;
        if span.parts().1.is_empty() {
            return self.check_open().map(|()| 0);
        }
        self.long_query(self.context.database.distinct(span, id))
            .await
    }
}
