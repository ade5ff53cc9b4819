//! The suite's handle on a client process, through its crashes.

use std::{
    env,
    io::{BufRead, BufReader, Write},
    os::unix::process::{CommandExt, ExitStatusExt},
    path::PathBuf,
    process::{self, Command, Stdio},
    sync::mpsc::{Receiver, sync_channel},
    time::Instant,
};

use rustix::process::{Pid, Signal, kill_process};

use super::{
    Failure,
    client::{self, Message, Orders, PATIENCE},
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
        command.env(client::VARIABLE, serde_json::to_string(&orders)?);
        // A store that keeps files in the user's state folder must keep them in the run's.
        for variable in ["HOME", "XDG_STATE_HOME"] {
            command.env(variable, orders.place.shared_folder());
        }
        // In a group of its own, a paused client gets SIGHUP if the suite dies.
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
            self.heard.push(message);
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
            self.heard.push(message);
        }
        Ok(())
    }

    pub fn signal(&mut self, signal: Signal) -> Result<(), Failure> {
        let process = &mut self.running()?.0;
        match process.try_wait()? {
            None => Ok(kill_process(Pid::from_child(process), signal)?),
            Some(status) => Err(format!("a client ended by itself: {status}").into()),
        }
    }

    /// Tells whether it was SIGKILL that ended it.
    pub fn kill(&mut self) -> Result<bool, Failure> {
        self.signal(Signal::KILL)?;
        let (mut process, messages) = self.running.take().ok_or("a client is not running")?;
        self.heard.extend(messages);
        Ok(process.wait()?.signal() == Some(Signal::KILL.as_raw()))
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        if let Some((mut process, _)) = self.running.take() {
            let _ = process.kill();
            let _ = process.wait();
        }
    }
}
