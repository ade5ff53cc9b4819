//! All that an open store sends, built once for its dialect and tables.

use std::{sync::Arc, time::Duration};

use crate::{
    guarded::Programs,
    tables::{ByWait, Layout, Tables},
};

pub(crate) struct Statements {
    pub(crate) layout: Layout,
    pub(crate) tables: Tables,
    pub(crate) programs: Option<Programs>,
    /// Where there is a guard, this script and the next give one row if that holds.
    pub(crate) begin: ByWait<Arc<str>>,
    pub(crate) begin_snapshot: Arc<str>,
    /// Behind a pooler even a lone statement needs a transaction, to have our settings.
    pub(crate) begin_alone: Option<Arc<str>>,
    pub(crate) set_wait: ByWait<Option<Arc<str>>>,
    pub(crate) if_this_store: Arc<str>,
    pub(crate) commit: Arc<str>,
    pub(crate) rollback: Arc<str>,
}

impl Statements {
    pub(crate) fn new(layout: Layout, deadline: Duration, statement_limit: Duration) -> Self {
        let (dialect, scripts) = (layout.dialect, &layout.dialect.transactions);
        let with_settings = |begin: String| match &dialect.pooler {
            Some(pooler) => format!("{begin}; {}", (pooler.settings)(statement_limit)),
            None => begin,
        };
        let guarded = |begin: String| match dialect.is_primary {
            Some(_) => format!(
                "{}; {}",
                with_settings(begin),
                layout.select_if_guard_holds()
            )
            .into(),
            None => with_settings(begin).into(),
        };
        Self {
            tables: Tables::new(&layout),
            programs: Programs::new(&layout),
            begin: ByWait::new(|wait| guarded((scripts.begin)(wait, deadline))),
            begin_snapshot: guarded((scripts.begin_snapshot)()),
            begin_alone: (dialect.pooler.as_ref())
                .map(|it| with_settings((it.begin_alone)()).into()),
            set_wait: ByWait::new(|wait| scripts.set_wait.map(|it| it(wait).into())),
            if_this_store: layout.select_if_this_store().into(),
            commit: "COMMIT".into(),
            rollback: "ROLLBACK".into(),
            layout,
        }
    }
}
