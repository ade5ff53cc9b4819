//! Remembers what a process did after each sequence of inputs.
//!
//! Futures cannot be cloned, so going back to an earlier state means running the process again from
//! its boot. With this tree that is needed only for a sequence that no schedule has led to before.

use std::{rc::Rc, time::Duration};

use foldhash::HashMap;

use super::{
    process::{Input, Output, Process},
    stack::Stack,
};

/// A sequence of inputs, and so a state of the process.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Node(usize);

impl Node {
    pub const UNBORN: Self = Self(0);
}

type Edge = (Node, Duration, Input);

pub struct Memo {
    stack: Stack,
    /// For each node after the first, how it was reached and what the process then did.
    nodes: Vec<(Rc<Edge>, Rc<Output>)>,
    edges: HashMap<Rc<Edge>, Node>,
    live: (Node, Process),
}

impl Memo {
    pub fn new(stack: Stack) -> Self {
        Self {
            stack,
            nodes: Vec::new(),
            edges: HashMap::default(),
            live: (Node::UNBORN, Process::new(stack)),
        }
    }

    pub fn len(&self) -> usize {
        self.nodes.len()
    }

    pub fn timers(&self, node: Node) -> &[(u32, Duration)] {
        self.output(node).map_or(&[], |output| &output.timers)
    }

    pub fn output(&self, node: Node) -> Option<&Rc<Output>> {
        Some(&self.nodes[node.0.checked_sub(1)?].1)
    }

    pub fn step(&mut self, from: Node, now: Duration, input: Input) -> (Node, Rc<Output>) {
        let edge = (from, now, input);
        if let Some(&known) = self.edges.get(&edge) {
            return (known, self.nodes[known.0 - 1].1.clone());
        }
        self.bring_to(from);
        let (edge, node) = (Rc::new(edge), Node(self.nodes.len() + 1));
        let output = Rc::new(self.live.1.step(now, &edge.2));
        self.nodes.push((edge.clone(), output.clone()));
        self.edges.insert(edge, node);
        self.live.0 = node;
        (node, output)
    }

    fn bring_to(&mut self, mut node: Node) {
        let mut path = Vec::new();
        while node != self.live.0 && node != Node::UNBORN {
            path.push(&self.nodes[node.0 - 1]);
            node = self.nodes[node.0 - 1].0.0;
        }
        if node != self.live.0 {
            self.live.1 = Process::new(self.stack);
        }
        for (edge, output) in path.into_iter().rev() {
            let again = self.live.1.step(edge.1, &edge.2);
            assert_eq!(again, **output, "the protocol code is not deterministic");
        }
    }
}
