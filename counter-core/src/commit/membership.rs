//! Finds out of which counters somebody is a member.

use std::collections::BTreeSet;

use super::{Session, Step, Wait, loading::load};
use crate::{
    Key,
    rules::{Member, Question, Wanted},
    sorted::sorted,
};

pub(super) struct Membership<'a> {
    pub(super) keys: &'a [Key],
    pub(super) member: &'a str,
}

impl Membership<'_> {
    pub(super) async fn find(&self, session: &mut dyn Session) -> Step<Vec<bool>> {
        let joined = self
            .joined(session, &sorted(self.keys.iter().cloned()))
            .await?;
        Ok(self.keys.iter().map(|key| joined.contains(key)).collect())
    }

    async fn joined(&self, session: &mut dyn Session, keys: &[Key]) -> Step<BTreeSet<Key>> {
        let (mut joined, mut parts) = (BTreeSet::new(), vec![keys]);
        while let Some(part) = parts.pop() {
            let question = |key: &Key| Question {
                member: Some(self.member.to_owned()),
                ..Question::about(key)
            };
            match session
                .look(&Vec::from_iter(part.iter().map(question)))
                .await?
            {
                Some(seen) => {
                    let found = part.iter().zip(seen).filter(|(_, it)| it.is_member);
                    joined.extend(found.map(|(key, _)| key.clone()));
                }
                // Long keys may not fit into one request.
                None if part.len() > 1 => {
                    parts.extend(<[_; 2]>::from(part.split_at(part.len() / 2)))
                }
                None => return self.joined_under_locks(session, keys).await,
            }
        }
        Ok(joined)
    }

    /// For a backend that cannot look.
    async fn joined_under_locks(
        &self,
        session: &mut dyn Session,
        keys: &[Key],
    ) -> Step<BTreeSet<Key>> {
        session.begin(Wait::Long).await?;
        let rows = load(session, &Wanted::Counters(keys.to_vec()))
            .await?
            .counters;
        let members = keys.iter().zip(rows).map(|(key, row)| Member {
            key: key.clone(),
            generation: row.generation,
            member: self.member.to_owned(),
        });
        let stored = load(session, &Wanted::Members(members.collect()))
            .await?
            .members;
        session.rollback().await?;
        Ok(stored.into_iter().map(|it| it.key).collect())
    }
}
