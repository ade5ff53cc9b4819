//! A time of day that the suite can set for one client, through libfaketime. Timers are left alone.

use std::{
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

pub const JUMP_SECONDS: i32 = 3_600;

#[derive(Clone, Serialize, Deserialize)]
pub struct FalseClock {
    library: String,
    /// Holds the offset, and is read at each look at the clock.
    file: PathBuf,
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
        };
        clock.set(0)?;
        Ok(clock)
    }

    pub fn set(&self, seconds_ahead: i32) -> io::Result<()> {
        let next = self.file.with_extension("next");
        fs::write(&next, format!("{seconds_ahead:+}\n"))?;
        fs::rename(next, &self.file)
    }

    pub fn give_to(&self, command: &mut Command) {
        (command.env("LD_PRELOAD", &self.library))
            .env("FAKETIME_TIMESTAMP_FILE", &self.file)
            .env("FAKETIME_NO_CACHE", "1")
            .env("FAKETIME_DONT_FAKE_MONOTONIC", "1");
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
        let is_off = apart.as_secs() > u64::from(JUMP_SECONDS.unsigned_abs() / 2);
        if is_off && !was_off {
            say(&Message::ClockJumped)?;
        }
        was_off = is_off;
    }
}
