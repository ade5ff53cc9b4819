//! Each check catches the bug that it is for, and the weaker rungs let it pass.

use counter_check::history::{Check, Checker, History, Loss, Request, Response, Time};
use counter_core::{Batch, Outcome, Reading, Reason, Refusal};

use crate::simulate::key;

/// A history of one key, told a call at a time.
#[derive(Default)]
pub struct Story(pub History);

impl Story {
    pub fn call(mut self, process: u32, span: [Time; 2], request: Request, told: Response) -> Self {
        let call = self.0.begin(process, span[0], request);
        self.0.end(call, span[1], told);
        self
    }

    pub fn apply(self, process: u32, span: [Time; 2], batch: Batch, told: Response) -> Self {
        self.call(process, span, Request::Apply(batch), told)
    }

    pub fn add(self, process: u32, span: [Time; 2], delta: i64) -> Self {
        let batch = Batch::new().add(&key(0), delta);
        self.apply(process, span, batch, Response::Done)
    }

    pub fn read(self, process: u32, span: [Time; 2], value: i64) -> Self {
        let told = Response::Readings(vec![Reading::new(value, 0)]);
        self.call(process, span, Request::Read(vec![key(0)]), told)
    }

    pub fn ends_at(self, values: &[i64]) -> Self {
        let request = Request::FinalRead((0..values.len()).map(key).collect());
        let readings = values.iter().map(|&value| Reading::new(value, 0));
        self.call(
            9,
            [900, 901],
            request,
            Response::Readings(readings.collect()),
        )
    }

    pub fn crash(mut self, process: u32, time: Time) -> Self {
        self.0.crash(process, time);
        self
    }

    pub fn checker(&self) -> Checker<'_> {
        Checker::new(&self.0)
    }

    pub fn violated(&self) -> Vec<&'static str> {
        let checks = [&Check::rungs(50)[..], &[Check::OwnWrites], &Check::RULES].concat();
        let fails = |check: &Check| self.checker().check(*check).witness().is_some();
        checks.into_iter().filter(fails).map(Check::name).collect()
    }

    pub fn summary(&self, check: Check) -> String {
        let verdict = self.checker().check(check);
        verdict.witness().unwrap().summary().to_owned()
    }
}

fn applied(value: i64) -> Response {
    Response::Outcome(Outcome::applied(vec![(key(0), Reading::new(value, 0))]))
}

#[test]
fn a_value_that_goes_back_is_within_bounds_but_not_linearizable() {
    let story = Story::default().add(1, [0, 1], 5).add(1, [2, 100], 1);
    let story = story.read(2, [10, 11], 6).read(3, [20, 21], 5);
    assert_eq!(story.violated(), ["linearizable"]);
    assert_eq!(
        story.summary(Check::Linearizable),
        "no order of the calls on n \"0\" explains the answers at 11 and 21"
    );
}

#[test]
fn a_stale_read_is_measured() {
    let story = || Story::default().add(1, [0, 1], 1).add(1, [5, 10], 1);
    let late = story().read(2, [40, 41], 1).ends_at(&[2]);
    assert_eq!(late.violated(), ["linearizable", "bounds"]);
    let lags = Vec::from_iter(late.checker().staleness().iter().map(|it| it.lag));
    assert_eq!(lags, [Some(30), Some(0)]);
    let later = story().read(2, [61, 62], 1);
    assert_eq!(later.violated(), ["linearizable", "bounds", "stale"]);
    let own = story().read(1, [40, 41], 1);
    assert_eq!(own.violated(), ["linearizable", "bounds", "own-writes"]);
}

#[test]
fn a_crash_may_lose_only_what_was_not_flushed() {
    let story = || {
        let flushed = Story::default().add(1, [0, 1], 5);
        let flushed = flushed.call(1, [2, 3], Request::Flush, Response::Done);
        flushed.add(1, [4, 5], 2).crash(1, 6)
    };
    let unflushed = story().ends_at(&[5]);
    assert_eq!(
        unflushed.violated(),
        ["linearizable", "bounds", "stale", "final"]
    );
    assert_eq!(unflushed.checker().figures().lost, 2);
    let forgiving = unflushed.checker().forgiving(Loss::PlainAdds);
    assert!(forgiving.check(Check::Linearizable).holds());

    let flushed = story().ends_at(&[2]);
    assert!(flushed.violated().contains(&"crash-loss"));
    let forgiving = flushed.checker().forgiving(Loss::PlainAdds);
    assert!(forgiving.check(Check::Linearizable).witness().is_some());
    let survivors = story().add(2, [7, 8], 1).ends_at(&[7 - 2]);
    assert!(survivors.violated().contains(&"crash-loss"));
}

#[test]
fn a_blind_retry_counts_twice() {
    let add = Batch::new().add(&key(0), 3);
    let story = Story::default().apply(1, [0, 9], add, applied(6));
    let story = story.ends_at(&[6]);
    assert!(story.violated().contains(&"counted-once"));
    assert_eq!(story.checker().figures().doubled, 3);
}

#[test]
fn a_member_or_a_token_that_counts_twice_is_named() {
    for (batch, summary) in [
        (
            Batch::new().join(&key(0), "ann"),
            "\"ann\" joined or left n \"0\" once too often",
        ),
        (
            Batch::new().add(&key(0), 1).token("t"),
            "the token \"t\" was taken as new more than once",
        ),
    ] {
        let story = Story::default().apply(1, [0, 1], batch.clone(), applied(1));
        let story = story.apply(2, [2, 3], batch, applied(2));
        assert_eq!(story.summary(Check::CountedOnce), summary);
    }
}

#[test]
fn a_cap_is_passed_though_each_process_saw_room() {
    let add = |delta| Batch::new().add_capped(&key(0), delta, 100);
    let story = Story::default().apply(1, [0, 1], add(98), applied(98));
    let story = story.apply(1, [2, 5], add(2), applied(100));
    let story = story.apply(2, [2, 5], add(2), applied(100));
    assert_eq!(story.violated(), ["linearizable", "caps"]);
    assert_eq!(
        story.summary(Check::Caps),
        "n \"0\" passed its cap of 100 by 2"
    );
    assert_eq!(story.checker().figures().overspent, 2);
}

#[test]
fn half_a_batch_is_torn() {
    let story = |values| {
        let both = Batch::new().add(&key(0), 1).add(&key(1), 1);
        let story = Story::default().add(1, [0, 1], 1);
        let other = Batch::new().add(&key(1), 1);
        let story = story.apply(1, [2, 3], other, Response::Done);
        let story = story.apply(1, [4, 5], both, Response::Unknown);
        story.ends_at(values)
    };
    assert_eq!(story(&[2, 1]).violated(), ["no-torn-batch"]);
    assert!(story(&[2, 2]).violated().is_empty());
    assert!(story(&[1, 1]).violated().is_empty());
}

#[test]
fn a_store_that_refuses_everything_makes_no_progress() {
    let (refusal, absent) = (Refusal::new(0, Reason::HeldElsewhere), Reading::absent(0));
    let refused = Response::Outcome(Outcome::refused(refusal, vec![(key(0), absent)]));
    for told in [Response::Failed, Response::Unknown, refused] {
        let add = Batch::new().add_capped(&key(0), 1, 5);
        let story = Story::default().apply(1, [0, 1], add, told);
        assert_eq!(story.violated(), ["progress"]);
    }
    let unread = Story::default().add(1, [0, 1], 1).read(1, [2, 3], 1);
    let unread = unread.call(
        1,
        [4, 5],
        Request::FinalRead(vec![key(0)]),
        Response::Failed,
    );
    assert_eq!(unread.violated(), ["progress"]);
}
