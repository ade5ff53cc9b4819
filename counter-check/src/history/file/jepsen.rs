//! Reads the history of a counter workload of Jepsen or Maelstrom.

use foldhash::HashMap;

use super::{
    ReadError,
    form::Form,
    operation::{Function, Operation, identity},
    syntax::{self, Event},
};
use crate::history::{CallId, History, Process, Response, Time};

#[derive(Default)]
struct Import<'t> {
    history: History,
    /// The order in the file is the order of events; their own times may tie.
    position: Time,
    in_flight: HashMap<Process, (CallId, Operation<'t>)>,
    /// Numbers for the processes that have a name instead.
    named: HashMap<String, Process>,
    /// Whether the operations name their counters.
    is_keyed: Option<bool>,
}

pub fn read(text: &str) -> Result<History, ReadError> {
    let mut import = Import::default();
    import.history.imported = true;
    syntax::each_event(text, |event| {
        import.note(&event)?;
        import.position += 1;
        Ok(())
    })?;
    if import.history.calls.is_empty() {
        return Err(ReadError::new("the history has no add and no read"));
    }
    Ok(import.history)
}

impl<'t> Import<'t> {
    fn note(&mut self, event: &Event<'t>) -> Result<(), String> {
        let (kind, name) = (&event.kind, event.process.name());
        let Some(kind @ ("invoke" | "ok" | "fail" | "info")) = kind.name() else {
            return Err(format!("the type is {kind}, not invoke, ok, fail or info"));
        };
        let function = match Function::of(&event.f) {
            _ if name == Some("nemesis") => return Ok(()),
            // A nemesis of another name. A client would have had to invoke this.
            Err(_) if name.is_some() && kind == "info" => return Ok(()),
            // Skipping a client's other operations could turn a verdict either way.
            function => function?,
        };
        let process = self.number(&event.process)?;
        if kind == "invoke" {
            return self.invoke(process, Operation::new(function, event)?, event);
        }
        let invoked = self.in_flight.remove(&process);
        let Some((call, operation)) = invoked.filter(|it| it.1.function == function) else {
            let (process, f) = (&event.process, &event.f);
            return Err(format!(
                "process {process} completes {f} without having invoked it"
            ));
        };
        operation.check_key(event)?;
        let response = match kind {
            "fail" => Response::Failed,
            "info" => Response::Unknown,
            _ => operation.response(event)?,
        };
        self.history.end(call, self.position, response);
        if function == Function::Read {
            self.history.calls[call.index()].request = operation.request(event);
        }
        Ok(())
    }

    fn invoke(
        &mut self,
        process: Process,
        operation: Operation<'t>,
        event: &Event,
    ) -> Result<(), String> {
        if *self.is_keyed.get_or_insert(operation.is_keyed) != operation.is_keyed {
            return Err("some operations name a key and some do not".into());
        }
        let call = (self.history).begin(process, self.position, operation.request(event));
        match self.in_flight.insert(process, (call, operation)) {
            // The next completion could belong to either.
            Some(_) => Err(format!(
                "process {} invokes an operation before its last one has completed",
                event.process
            )),
            None => Ok(()),
        }
    }

    fn number(&mut self, process: &Form) -> Result<Process, String> {
        if let Form::Integer(number) = *process
            && let Ok(number) = Process::try_from(number)
            && number <= Process::MAX / 2
        {
            return Ok(number);
        }
        let next = Process::MAX - self.named.len() as Process;
        let name = identity("the process", process)?;
        Ok(*self.named.entry(name).or_insert(next))
    }
}
