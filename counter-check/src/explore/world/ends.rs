//! The opening and the end of every schedule. Neither has faults or choices.

use std::{rc::Rc, time::Duration};

use super::{COPY, Choice, Cluster, Cost, MOST_STEPS, PAUSE, Part, Record, Stage, Status, World};

impl World {
    /// Opens the stores, waits until a cache trusts its entries, and makes the `first` calls.
    pub fn new(stage: &mut Stage) -> Self {
        let partitions = stage.subject.stack.partitions();
        let (cluster, replicas) = partitions
            .map(|it| Cluster::new(it, stage.subject.bug))
            .unwrap_or_default();
        let mut world = Self {
            now: Duration::ZERO,
            quiet_since: Duration::ZERO,
            hosts: Default::default(),
            messages: Vec::new(),
            sql: Rc::default(),
            copies: Rc::default(),
            redis: Rc::default(),
            snapshots: Rc::default(),
            cluster: Rc::new(cluster),
            replicas: Rc::new(replicas),
            record: Rc::new(Record::new(stage.calls.len())),
            pauses: 0,
            steps: 0,
        };
        let story = stage.story.take();
        Rc::make_mut(&mut world.redis).bug = stage.subject.bug;
        Rc::make_mut(&mut world.sql).bug = stage.subject.bug;
        for process in stage.scenario.process_numbers() {
            match process {
                COPY => world.hosts[COPY].status = Status::Down,
                _ => world.run_alone(stage, Choice::Restart(process)),
            }
        }
        world.run_alone(stage, Choice::Wait(PAUSE));
        world.take_snapshot();
        stage.story = story;
        world.make_calls(stage, Part::Opening);
        world
    }

    /// Makes the final reads, and notes what the database holds.
    pub fn finish(&mut self, stage: &mut Stage) {
        while let Some(&(choice, Cost::Nothing)) = self.possible(stage).first() {
            self.step(stage, choice, Cost::Nothing);
        }
        if self.record.stuck.is_none() {
            if self.steps > MOST_STEPS || self.record.running().next().is_some() {
                self.record().stuck = Some("a call never returns, or a store never rests".into());
            } else {
                self.charge_dead_writers(stage);
                let end = self.now.max(self.quiet_since + super::SETTLING);
                self.run_alone(stage, Choice::Wait(end));
                self.make_calls(stage, Part::Final);
                self.check_overwrites(stage);
                self.check_merges(stage);
                self.check_feed(stage);
                self.check_partitions(stage);
            }
        }
        let tables = self.tables(stage);
        let stored = stage.scenario.keys().into_iter();
        let stored = Vec::from_iter(stored.map(|key| (key.clone(), tables.row(&key).reading)));
        let leftovers = super::rows::leftovers(stage, &tables);
        let (charged, record) = (self.sql.charged.clone(), self.record());
        record.stuck = record.stuck.take().or(leftovers);
        (record.stored, record.charged) = (stored, charged);
    }

    /// As the operator does, or the timeout for silent writers. Only a crash without a journal
    /// may leave holds behind, so after any other schedule nothing is charged here.
    fn charge_dead_writers(&mut self, stage: &mut Stage) {
        if self.record.crashes() == 0 || stage.subject.stack.journal().is_some() {
            return;
        }
        for (writer, holds) in &self.sql.committed.holds {
            for (key, units) in holds.iter().map(|(key, it)| (key, it.units)) {
                stage.tell(|| format!("writer {writer} is retired, and charged {units} of {key}"));
            }
        }
        Rc::make_mut(&mut self.sql).charge_holds();
    }

    fn make_calls(&mut self, stage: &mut Stage, part: Part) {
        for call in 0..stage.calls.len() {
            let process = stage.calls[call].process;
            if stage.calls[call].part == part {
                if self.hosts[process].status == Status::Down {
                    self.run_alone(stage, Choice::Restart(process));
                }
                self.run_alone(stage, Choice::Start(call));
            }
        }
    }

    /// Makes a choice, and lets all that follows from it happen.
    fn run_alone(&mut self, stage: &mut Stage, choice: Choice) {
        let mut next = Some(choice);
        while let Some(choice) = next {
            if self.steps > MOST_STEPS {
                self.record().stuck = Some("a call never returns".into());
                return;
            }
            self.step(stage, choice, Cost::Nothing);
            let is_busy = self.record.running().next().is_some();
            let wait = self.next_timer(stage).filter(|_| is_busy).map(Choice::Wait);
            next = self.urgent(stage).first().copied().or(wait);
        }
    }
}
