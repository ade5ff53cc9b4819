//! `count --resume` and `--follow`, which count each line of a file once.

mod log;
mod marks;
mod reader;

use std::{
    fs::File,
    io,
    path::Path,
    pin::pin,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use futures_util::FutureExt;

use super::{event::Rules, progress::Progress, signals};
use crate::{
    arguments::Count,
    failure::{self, Partial},
    output::Report,
    stderr,
    store::Store,
};
use log::Log;

const POLL: Duration = Duration::from_millis(250);
/// A server writes to a renamed file until it is told to open the new one.
const ROTATED_SILENCE: Duration = Duration::from_secs(5 * 60);
const ROTATED_FILES: usize = 8;

/// What is the same for every file.
struct Job<'a> {
    store: &'a Store,
    name: String,
    rules: Rules,
    skips_bad: bool,
}

pub async fn run(store: &Store, count: Count) -> Result<Report> {
    let (path, follows) = (count.file.clone().unwrap_or_default(), count.follow);
    let mut progress = Progress::new(&count);
    let job = Job {
        store,
        name: count.named.name.clone(),
        skips_bad: count.skip_bad,
        rules: Rules::new(count)?,
    };
    ensure!(
        !job.name.contains(' '),
        "--resume and --follow take no name with a space, as a space ends the name in the ids of its positions"
    );
    let cannot_open = || format!("cannot open {}", path.display());
    ensure!(
        path != Path::new("-") && path.metadata().with_context(cannot_open)?.is_file(),
        "--resume and --follow need a file, and cannot read a pipe or a folder"
    );
    let mut files = Files {
        current: Log::new(File::open(&path).with_context(cannot_open)?),
        rotated: Vec::new(),
    };
    let mut stop_requested = pin!(signals::stop_requested()?);
    loop {
        progress.show();
        let step = files
            .step(&job, follows.then_some(&*path), &mut progress)
            .await;
        let has_more = step.map_err(|error| match error.is::<Partial>() {
            true => error,
            false => (progress.failure(failure::describe(&error), failure::kind(&error))).into(),
        })?;
        let is_stopped = match (has_more, follows) {
            (true, _) => (&mut stop_requested).now_or_never().is_some(),
            (false, true) => tokio::time::timeout(POLL, &mut stop_requested)
                .await
                .is_ok(),
            (false, false) => break,
        };
        match (is_stopped, follows) {
            (true, true) => break,
            (true, false) => return Err(progress.interrupted()),
            (false, _) => {}
        }
    }
    files
        .rotated
        .iter()
        .chain([&files.current])
        .for_each(say_remark);
    Ok(progress.report())
}

fn say_remark(log: &Log) {
    log.remark.iter().for_each(stderr::say);
}

/// The file at the path, and those that were there before.
struct Files {
    current: Log,
    rotated: Vec<Log>,
}

impl Files {
    /// Tells whether there may be more to do at once.
    async fn step(
        &mut self,
        job: &Job<'_>,
        followed: Option<&Path>,
        progress: &mut Progress,
    ) -> Result<bool> {
        // A step may await nothing, and Tokio hides a signal from a task that never yields.
        tokio::task::yield_now().await;
        // Even with a backlog, during which the path could otherwise be rotated twice.
        if let Some(path) = followed
            && let Some(file) =
                (self.successor(path)).with_context(|| format!("cannot open {}", path.display()))?
        {
            self.current.last_active = Instant::now();
            let former = std::mem::replace(&mut self.current, Log::new(file));
            self.rotated.push(former);
        }
        for log in self.rotated.iter_mut().chain([&mut self.current]) {
            if log.step(job, progress).await? {
                return Ok(true);
            }
        }
        let is_silent = |log: &mut Log| log.last_active.elapsed() >= ROTATED_SILENCE;
        self.rotated
            .extract_if(.., is_silent)
            .for_each(|log| say_remark(&log));
        while self.rotated.len() > ROTATED_FILES {
            say_remark(&self.rotated.remove(0));
            stderr::say(format_args!(
                "warning: only the last {ROTATED_FILES} rotated files are followed; resume an older one if it still grows"
            ));
        }
        Ok(false)
    }

    /// The file at the path, if it is not the current one. A mistake costs only time, since a file is
    /// known by its content.
    fn successor(&self, path: &Path) -> io::Result<Option<File>> {
        let before = self.current.stamp()?;
        let file = match File::open(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            file => file?,
        };
        let is_another = log::stamp(&file.metadata()?) != before && self.current.stamp()? == before;
        Ok(is_another.then_some(file))
    }
}
