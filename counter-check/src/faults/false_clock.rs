//! A time of day that the suite can set for a client or a server, through libfaketime. Timers are left alone.

use std::{
    ffi::OsString,
    fs, io,
    path::PathBuf,
    process::Command,
    sync::LazyLock,
    time::{Duration, Instant, SystemTime},
};

use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::{
    failure::Failure,
    message::{Message, say},
};

const JUMP_SECONDS: i32 = 3_600;

/// Ahead or back.
pub fn random_jump(random: &mut fastrand::Rng) -> i32 {
    if random.bool() {
        JUMP_SECONDS
    } else {
        -JUMP_SECONDS
    }
}

/// Whether two clocks that are so many seconds apart show that one of them has jumped.
pub fn is_a_jump(seconds: u64) -> bool {
    seconds > u64::from(JUMP_SECONDS.unsigned_abs() / 2)
}

#[derive(Clone, Serialize, Deserialize)]
pub struct FalseClock {
    library: String,
    /// A process takes this file's time of change for its own start, at each look at the clock. The
    /// library could read an offset from the file instead, but it allocates memory to do so. That
    /// corrupts the heap of PostgreSQL, which looks at the clock in a signal handler.
    file: PathBuf,
    /// A process that starts later is behind the true time by as much.
    made: SystemTime,
}

/// What `faketime` would preload into a program with threads.
pub fn library() -> Result<&'static str, Failure> {
    static LIBRARY: LazyLock<Option<String>> = LazyLock::new(|| {
        let mut command = Command::new("faketime");
        command.args(["-m", "-f", "+0", "printenv", "LD_PRELOAD"]);
        let output = command.output().ok().filter(|it| it.status.success())?;
        String::from_utf8(output.stdout).ok()
    });
    Ok(LIBRARY
        .as_deref()
        .ok_or("it needs the program faketime, on Linux")?
        .trim())
}

impl FalseClock {
    pub fn new(file: PathBuf) -> Result<Self, Failure> {
        let clock = Self {
            library: library()?.into(),
            file,
            made: SystemTime::now(),
        };
        clock.set(0)?;
        Ok(clock)
    }

    pub fn set(&self, seconds_ahead: i32) -> io::Result<()> {
        let jump = Duration::from_secs(seconds_ahead.unsigned_abs().into());
        let start = match seconds_ahead < 0 {
            true => self.made - jump,
            false => self.made + jump,
        };
        let mut options = fs::File::options();
        (options.append(true).create(true).open(&self.file)?).set_modified(start)
    }

    /// Gives it to a process.
    pub fn environment(&self) -> Vec<(&'static str, OsString)> {
        vec![
            ("LD_PRELOAD", self.library.clone().into()),
            ("FAKETIME", "%".into()),
            ("FAKETIME_FOLLOW_FILE", self.file.clone().into()),
            ("FAKETIME_DONT_RESET", "1".into()),
            ("FAKETIME_NO_CACHE", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ]
    }
}

/// Removes what the library leaves of a killed process. It would stop the next one with that id.
pub fn clear_up_after(process: u32) {
    for name in ["faketime_shm", "sem.faketime_sem"] {
        let _ = fs::remove_file(format!("/dev/shm/{name}_{process}"));
    }
}

/// Runs in the client, and tells the suite whenever it finds its clock far from where it began.
pub async fn tell_of_jumps() -> io::Result<()> {
    let (day_start, start, mut was_off) = (SystemTime::now(), Instant::now(), false);
    loop {
        sleep(Duration::from_millis(10)).await;
        let apart = SystemTime::now().duration_since(day_start + start.elapsed());
        let apart = apart.unwrap_or_else(|behind| behind.duration());
        let is_off = is_a_jump(apart.as_secs());
        if is_off && !was_off {
            say(&Message::ClockJumped)?;
        }
        was_off = is_off;
    }
}
