//! Builds a circuit gate by gate, with constant folding.

use crate::Circuit;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Bit {
    Constant(bool),
    Wire(usize),
}

pub(crate) const ZERO: Bit = Bit::Constant(false);

#[derive(Clone, Copy)]
pub(crate) enum Gate {
    Input,
    Not(usize),
    Xor(usize, usize),
    /// An AND with at least one public operand. Like an XOR, it needs no communication.
    Select(usize, usize),
    And(usize, usize),
}

#[derive(Clone, Copy)]
pub(crate) struct GateNode {
    pub gate: Gate,
    is_secret: bool,
    /// The maximum number of AND gates on any path to this node, including the node itself.
    pub depth: usize,
}

#[derive(Default)]
pub(crate) struct CircuitBuilder(Vec<GateNode>);

impl Gate {
    pub(crate) fn list_operands(self) -> Vec<usize> {
        match self {
            Self::Input => Vec::new(),
            Self::Not(a) => vec![a],
            Self::Xor(a, b) | Self::Select(a, b) | Self::And(a, b) => vec![a, b],
        }
    }
}

impl CircuitBuilder {
    pub(crate) fn add_secret_input(&mut self, width: usize) -> Vec<Bit> {
        self.add_input_wires(width, GateNode { gate: Gate::Input, is_secret: true, depth: 0 })
    }

    /// Adds `width` input wires whose values are public at evaluation time but differ between
    /// coefficients.
    pub(crate) fn add_public_input(&mut self, width: usize) -> Vec<Bit> {
        self.add_input_wires(width, GateNode { gate: Gate::Input, is_secret: false, depth: 0 })
    }

    fn add_input_wires(&mut self, width: usize, node: GateNode) -> Vec<Bit> {
        let first_wire = self.0.len();
        self.0.resize(first_wire + width, node);
        (first_wire..first_wire + width).map(Bit::Wire).collect()
    }

    pub(crate) fn emit_not(&mut self, a: Bit) -> Bit {
        match a {
            Bit::Constant(a) => Bit::Constant(!a),
            Bit::Wire(a) => self.push_gate(Gate::Not(a)),
        }
    }

    pub(crate) fn emit_xor(&mut self, a: Bit, b: Bit) -> Bit {
        match (a, b) {
            (Bit::Constant(false), other) | (other, Bit::Constant(false)) => other,
            (Bit::Constant(true), other) | (other, Bit::Constant(true)) => self.emit_not(other),
            (Bit::Wire(a), Bit::Wire(b)) => self.push_gate(Gate::Xor(a, b)),
        }
    }

    pub(crate) fn emit_and(&mut self, a: Bit, b: Bit) -> Bit {
        match (a, b) {
            (Bit::Constant(false), _) | (_, Bit::Constant(false)) => ZERO,
            (Bit::Constant(true), other) | (other, Bit::Constant(true)) => other,
            (Bit::Wire(a), Bit::Wire(b)) if self.0[a].is_secret && self.0[b].is_secret => {
                self.push_gate(Gate::And(a, b))
            }
            (Bit::Wire(a), Bit::Wire(b)) => self.push_gate(Gate::Select(a, b)),
        }
    }

    fn push_gate(&mut self, gate: Gate) -> Bit {
        let operands = Vec::from_iter(gate.list_operands().into_iter().map(|n| self.0[n]));
        let depth = operands.iter().map(|node| node.depth).max().unwrap_or(0);
        self.0.push(GateNode {
            gate,
            is_secret: operands.iter().any(|node| node.is_secret),
            depth: depth + usize::from(matches!(gate, Gate::And(..))),
        });
        Bit::Wire(self.0.len() - 1)
    }

    pub(crate) fn into_circuit(self, outputs: &[Bit]) -> Circuit {
        let outputs = outputs.iter().map(|bit| match bit {
            Bit::Wire(n) => *n,
            Bit::Constant(_) => unreachable!("no circuit has a constant output"),
        });
        Circuit::from_nodes(&self.0, outputs.collect())
    }
}
