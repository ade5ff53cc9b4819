//! `is-member`, `erase`, `show`, `forget` and `move`.

use anyhow::Result;
use counter_store::{Counters, Reason};
use serde_json::json;

use crate::{
    arguments::IdCommand,
    listing, operate,
    output::{Columns, Output, Report},
    stderr,
};

pub async fn run(counters: &Counters, command: IdCommand, output: &mut Output) -> Result<Report> {
    let count = match command {
        IdCommand::IsMember { named, member, ids } => {
            let keys: counter_store::Result<Vec<_>> = ids.iter().map(|id| named.key(id)).collect();
            let answers = counters.is_member_of(&keys?, &member).await?;
            for (id, _) in ids.iter().zip(&answers).filter(|(_, has)| **has) {
                Columns::default().and("id", id.as_str()).print(output)?;
            }
            let refusal = (!answers.contains(&true)).then(|| Reason::NotMember.to_string());
            return Ok(Report {
                refusal,
                ..Report::default()
            });
        }
        IdCommand::Erase { member, name } => {
            let count = counters.erase_member(&member, name.as_deref()).await?;
            stderr::say(format_args!(
                "the member is forgotten and the values are kept, so that person could now be counted anew"
            ));
            count
        }
        IdCommand::Show { id, name, units } => {
            for entry in counters.show_id(&id, name.as_deref()).await? {
                let amounts = listing::amounts(&entry, &units);
                Columns::of_key(entry.key()).then(amounts).print(output)?;
            }
            return Ok(Report::default());
        }
        IdCommand::Forget { id, name } => {
            let count = counters.forget_id(&id, name.as_deref()).await?;
            operate::free_rows(counters).await;
            count
        }
        IdCommand::Move { name, from, to } => {
            let count = counters.move_id(&name, &from, &to).await?;
            operate::free_rows(counters).await;
            count
        }
    };
    Ok(Report::new(count, json!({"counters": count})))
}
