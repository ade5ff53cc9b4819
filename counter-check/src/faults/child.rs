//! The suite's handle on a client process, through its crashes.

use std::{
    env,
    io::{self, BufRead, BufReader, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{self, Command, ExitStatus, Stdio},
    sync::mpsc::{Receiver, sync_channel},
    thread::sleep,
    time::{Duration, Instant},
};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process_group, waitid};

use super::{
    client::Orders,
    failure::Failure,
    false_clock,
    message::{Message, VARIABLE},
    times::{PATIENCE, STRIKE_PATIENCE, within},
};

pub struct Child {
    orders: Orders,
    running: Option<(process::Child, Receiver<Message>)>,
    /// One for each life.
    pub histories: Vec<PathBuf>,
    pub heard: Vec<Message>,
}

impl Child {
    pub fn new(orders: Orders) -> Self {
        Self {
            orders,
            running: None,
            histories: Vec::new(),
            heard: Vec::new(),
        }
    }

    pub fn process(&self) -> u32 {
        self.orders.process
    }

    pub fn start(&mut self) -> Result<(), Failure> {
        let (mut orders, life) = (self.orders.clone(), self.histories.len() as u64);
        orders.history.set_extension(format!("{life}.jsonl"));
        orders.seed ^= life << 32;
        let mut command = Command::new(env::current_exe()?);
        command.args(env::args_os().skip(1));
        command.env(VARIABLE, serde_json::to_string(&orders)?);
        // A store that keeps files in the user's state folder must keep them in the run's.
        command.env("XDG_STATE_HOME", orders.place.shared_folder());
        // A program's interpreter and libraries may be installed in the user's home.
        if orders.program.is_none() {
            command.env("HOME", orders.place.shared_folder());
        }
        if let Some(clock) = &orders.false_clock {
            command.envs(clock.environment());
        }
        // A group of its own takes in whatever the client starts, and if paused gets SIGHUP when the
        // suite dies.
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0);
        let mut process = command.spawn()?;
        let stdout = BufReader::new(process.stdout.take().ok_or("a client has no output")?);
        let (sender, messages) = sync_channel(16);
        std::thread::spawn(move || {
            let lines = stdout.lines().map_while(Result::ok);
            let mut parsed = lines.filter_map(|line| serde_json::from_str(&line).ok());
            parsed.try_for_each(|message| sender.send(message))
        });
        self.running = Some((process, messages));
        self.histories.push(orders.history);
        Ok(())
    }

    fn running(&mut self) -> Result<&mut (process::Child, Receiver<Message>), Failure> {
        Ok(self.running.as_mut().ok_or("a client is not running")?)
    }

    /// Tells it to go on to its next stage.
    pub fn cue(&mut self) -> Result<(), Failure> {
        let stdin = self.running()?.0.stdin.as_mut();
        Ok(stdin.ok_or("a client has no input")?.write_all(b"\n")?)
    }

    /// Waits for the end of its present stage.
    pub fn wait(&mut self) -> Result<(), Failure> {
        loop {
            let number = self.process();
            let message = self.running()?.1.recv_timeout(3 * PATIENCE);
            let message = message.map_err(|why| format!("client {number} fell silent: {why}"))?;
            let is_end = matches!(
                message,
                Message::Opened(_) | Message::Flushed | Message::Finished(_)
            );
            self.hear(message)?;
            if is_end {
                return Ok(());
            }
        }
    }

    /// Waits until it is [warm](Message::Warm). If it never is, the run's checks say so.
    pub fn wait_until_warm(&mut self, deadline: Instant) -> Result<(), Failure> {
        while !self.heard.contains(&Message::Warm) {
            let left = deadline.saturating_duration_since(Instant::now());
            let Ok(message) = self.running()?.1.recv_timeout(left) else {
                break;
            };
            self.hear(message)?;
        }
        Ok(())
    }

    /// Takes in what it has said so far, so that a failure ends the run early.
    pub fn listen(&mut self) -> Result<(), Failure> {
        while let Ok(message) = self.running()?.1.try_recv() {
            self.hear(message)?;
        }
        Ok(())
    }

    fn hear(&mut self, message: Message) -> Result<(), Failure> {
        if let Message::Failed(why) = message {
            return Err(format!("client {}: {why}", self.process()).into());
        }
        self.heard.push(message);
        Ok(())
    }

    /// Keeps its time of day this far off for `hold`, and tells whether it has noticed.
    pub fn jump_clock(&mut self, seconds: i32, hold: Duration) -> Result<bool, Failure> {
        let clock = self
            .orders
            .false_clock
            .clone()
            .ok_or("a client has the true clock")?;
        let before = self.heard.len();
        clock.set(seconds)?;
        sleep(hold);
        let fired = within(STRIKE_PATIENCE, || {
            self.listen()?;
            Ok(self.heard[before..].contains(&Message::ClockJumped))
        });
        clock.set(0)?;
        fired
    }

    /// Signals its whole group.
    pub fn signal(&mut self, signal: Signal) -> Result<(), Failure> {
        let id = Pid::from_child(&self.running()?.0);
        // Until it is reaped, no other process or group can get its id.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        match waitid(WaitId::Pid(id), peek)? {
            None => Ok(kill_process_group(id, signal)?),
            Some(_) => Err(format!("client {} ended by itself", self.process()).into()),
        }
    }

    /// Tells whether it was SIGKILL that ended it.
    pub fn kill(&mut self) -> Result<bool, Failure> {
        self.signal(Signal::KILL)?;
        let (process, messages) = self.running.take().ok_or("a client is not running")?;
        let status = self.reap(process)?;
        (messages.into_iter()).try_for_each(|message| self.hear(message))?;
        Ok(status.signal() == Some(Signal::KILL.as_raw()))
    }

    fn reap(&self, mut process: process::Child) -> io::Result<ExitStatus> {
        if self.orders.false_clock.is_some() {
            false_clock::clear_up_after(process.id());
        }
        process.wait()
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some((process, _)) = self.running.take() {
            let _ = kill_process_group(Pid::from_child(&process), Signal::KILL);
            let _ = self.reap(process);
        }
    }
}
