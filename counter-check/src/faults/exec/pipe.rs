//! One running program, and the requests that it has yet to answer.
//!
//! Once it breaks the protocol, the suite is told why and no call returns any more. So nothing that
//! it has said can lead to a verdict.

use std::{
    collections::BTreeMap,
    future::pending,
    io,
    process::Stdio,
    sync::{Arc, OnceLock},
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    process::{Child, ChildStderr, ChildStdin, ChildStdout, Command},
    sync::{self, Notify, oneshot},
    time::{sleep, timeout},
};

use super::wire::{Answer, Numbered, Request};
use crate::faults::message::{Message, VARIABLE, say};

const LONGEST_LINE: u64 = 64 * 1024;
/// This much of a wrong line is quoted.
const QUOTED_BYTES: usize = 200;
/// This much of the end of its standard error is shown with a complaint.
const LOG_BYTES: usize = 2000;
/// How long it is given to exit, and to have its last words read.
const GRACE: Duration = Duration::from_secs(1);

pub struct Pipe {
    input: sync::Mutex<Option<ChildStdin>>,
    state: Mutex<State>,
    log: Mutex<Vec<u8>>,
    has_complained: OnceLock<()>,
    ended: Notify,
}

#[derive(Default)]
struct State {
    sent: u64,
    /// Each of the client's tasks has one at most.
    waiting: BTreeMap<u64, oneshot::Sender<(Answer, Vec<u8>)>>,
    is_closed: bool,
}

impl Pipe {
    /// The program stays in the client's process group, so the suite's signals strike both.
    pub fn start(command: &str) -> io::Result<Arc<Self>> {
        let mut child = (Command::new("/bin/sh").args(["-c", command]))
            .env_remove(VARIABLE)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()?;
        let outputs = child.stdout.take().zip(child.stderr.take());
        let (output, log) = outputs.ok_or(io::ErrorKind::BrokenPipe)?;
        let pipe = Arc::new(Self {
            input: child.stdin.take().into(),
            state: Mutex::default(),
            log: Mutex::default(),
            has_complained: OnceLock::new(),
            ended: Notify::new(),
        });
        tokio::spawn(pipe.clone().listen(child, output, log));
        Ok(pipe)
    }

    /// The answer, which fits the request.
    pub async fn ask(&self, request: &Request, limit: Duration) -> serde_json::Result<Answer> {
        let (sender, answer) = oneshot::channel();
        let id = {
            let state = &mut *self.state.lock();
            state.sent += 1;
            state.waiting.insert(state.sent, sender);
            state.sent
        };
        let line = serde_json::to_string(&Numbered { id, request })?;
        let exchange = async {
            if let Some(input) = self.input.lock().await.as_mut() {
                // If it has died, the listener has more to say than this error.
                let _ = input.write_all(format!("{line}\n").as_bytes()).await;
            }
            answer.await
        };
        match timeout(limit, exchange).await {
            Ok(Ok((answer, text))) => match request.objection(&answer) {
                None if self.has_complained.get().is_none() => return Ok(answer),
                None => {}
                Some(why) => {
                    self.complain(&format!("answered {line} with {}: {why}", quote(&text)));
                }
            },
            _ => self.complain(&format!(
                "did not answer {line} within {limit:?}; does it flush each line of its output?"
            )),
        }
        pending().await
    }

    /// Ends its input, and hears it out, as it may yet answer the last request again.
    pub async fn close(&self) {
        self.state.lock().is_closed = true;
        self.input.lock().await.take();
        let _ = timeout(GRACE, self.ended.notified()).await;
        if self.has_complained.get().is_some() {
            pending().await
        }
    }

    fn complain(&self, what: &str) {
        self.has_complained.get_or_init(|| {
            let log = String::from_utf8_lossy(&self.log.lock()).into_owned();
            let complaint = match log.trim_end() {
                "" => format!("the program {what}"),
                log => format!("the program {what}\nIts standard error ends with:\n{log}"),
            };
            // This fails only if the suite has ended, which ends the client too.
            let _ = say(&Message::Failed(complaint));
        });
    }

    async fn listen(self: Arc<Self>, mut child: Child, output: ChildStdout, log: ChildStderr) {
        let logging = tokio::spawn(self.clone().keep_log(log));
        let mut output = BufReader::new(output);
        if let Err(what) = self.hand_out_answers(&mut output).await {
            self.complain(&what);
            // With its output open and unread, a program that floods blocks until it is killed.
            return pending().await;
        }
        if self.state.lock().is_closed {
            return self.ended.notify_one();
        }
        let _ = timeout(GRACE, logging).await;
        match timeout(GRACE, child.wait()).await {
            Ok(Ok(status)) => self.complain(&format!("ended by itself ({status})")),
            _ => self.complain("closed its output"),
        }
    }

    /// Until the output ends.
    async fn hand_out_answers(&self, output: &mut BufReader<ChildStdout>) -> Result<(), String> {
        loop {
            let (mut line, mut limited) = (Vec::new(), output.take(LONGEST_LINE));
            let read = limited.read_until(b'\n', &mut line).await;
            match read.map_err(|error| format!("cannot be read: {error}"))? as u64 {
                0 => return Ok(()),
                LONGEST_LINE => return Err("printed a line of 64 KiB or more".into()),
                _ => {}
            }
            let answer: Answer = serde_json::from_slice(&line).map_err(|error| {
                format!("printed {}, which is no answer: {error}", quote(&line))
            })?;
            let (id, mut state) = (answer.id, self.state.lock());
            match state.waiting.remove(&id) {
                Some(sender) => drop(sender.send((answer, line))),
                None if (1..=state.sent).contains(&id) => {
                    return Err(format!("answered request {id} twice"));
                }
                None => return Err(format!("answered request {id}, which was never sent")),
            }
        }
    }

    async fn keep_log(self: Arc<Self>, mut stderr: ChildStderr) {
        let mut piece = vec![0; 64 * 1024];
        while let Ok(length @ 1..) = stderr.read(&mut piece).await {
            {
                let mut log = self.log.lock();
                log.extend_from_slice(&piece[..length]);
                let surplus = log.len().saturating_sub(LOG_BYTES);
                log.drain(..surplus);
            }
            // So that a flood does not take a whole core from the run.
            sleep(Duration::from_millis(1)).await;
        }
    }
}

fn quote(line: &[u8]) -> String {
    let line = line.trim_ascii_end();
    let start = String::from_utf8_lossy(&line[..line.len().min(QUOTED_BYTES)]);
    let rest = if line.len() > QUOTED_BYTES { "…" } else { "" };
    format!("`{}{rest}`", start.replace(char::is_control, "\u{fffd}"))
}
