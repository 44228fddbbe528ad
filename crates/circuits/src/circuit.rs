//! Evaluates a circuit, one layer of AND gates at a time.

use std::ops::{BitAnd, BitXor, Not, Shr};

use bytemuck::Zeroable;
use manyseal_secret::SecretBuffer;

use crate::{
    Wires,
    builder::{Gate, GateNode},
};

/// 64 bits, or one party's share of 64 bits. At least one operand of `&` is always public.
pub trait Word:
    Copy
    + Default
    + Zeroable
    + From<u64>
    + Not<Output = Self>
    + BitXor<Output = Self>
    + BitAnd<Output = Self>
    + Shr<u32, Output = Self>
{
}

impl Word for u64 {}

/// Computes the bitwise AND of secret words.
#[expect(async_fn_in_trait, reason = "a party runs on one thread")]
pub trait Multiplier {
    type Word: Word;
    type Error;

    async fn multiply_words(
        &mut self,
        x: &[Self::Word],
        y: &[Self::Word],
    ) -> Result<SecretBuffer<Self::Word>, Self::Error>;
}

/// A scheduled circuit, whose gates refer to storage slots. The first `input_count` slots hold the
/// inputs. Every other slot is reused once its wire has no remaining reader.
pub struct Circuit {
    input_count: usize,
    layers: Vec<GateLayer>,
    output_slots: Vec<usize>,
    slot_count: usize,
}

#[derive(Default)]
struct GateLayer {
    /// Each entry holds the slots of the two operands and of the result.
    and_gates: Vec<[usize; 3]>,
    /// The gates that follow `and_gates` and need no communication.
    local_gates: Vec<(Gate, usize)>,
}

impl Circuit {
    pub(crate) fn from_nodes(nodes: &[GateNode], outputs: Vec<usize>) -> Self {
        let mut reader_counts = vec![0; nodes.len()];
        outputs.iter().for_each(|&n| reader_counts[n] += 1);
        for n in (0..nodes.len()).rev() {
            if reader_counts[n] > 0 {
                nodes[n]
                    .gate
                    .list_operands()
                    .into_iter()
                    .for_each(|operand| reader_counts[operand] += 1);
            }
        }
        let is_input = |n: &usize| matches!(nodes[*n].gate, Gate::Input);
        let (inputs, mut gates): (Vec<_>, Vec<_>) = (0..nodes.len()).partition(is_input);
        gates.retain(|&n| reader_counts[n] > 0);
        gates.sort_by_key(|&n| (nodes[n].depth, !matches!(nodes[n].gate, Gate::And(..))));

        let mut node_slots = vec![0; nodes.len()];
        let mut slot_count = inputs.len();
        let mut free_slots = Vec::new();
        inputs.iter().enumerate().for_each(|(slot, &n)| node_slots[n] = slot);
        let mut layers = Vec::new();
        for n in gates {
            node_slots[n] = free_slots.pop().unwrap_or_else(|| {
                slot_count += 1;
                slot_count - 1
            });
            layers.resize_with(nodes[n].depth + 1, GateLayer::default);
            let layer = &mut layers[nodes[n].depth];
            let output_slot = node_slots[n];
            let get_slot = |n| node_slots[n];
            match nodes[n].gate {
                Gate::And(a, b) => layer.and_gates.push([get_slot(a), get_slot(b), output_slot]),
                Gate::Select(a, b) => {
                    layer.local_gates.push((Gate::Select(get_slot(a), get_slot(b)), output_slot))
                }
                Gate::Xor(a, b) => {
                    layer.local_gates.push((Gate::Xor(get_slot(a), get_slot(b)), output_slot))
                }
                Gate::Not(a) => layer.local_gates.push((Gate::Not(get_slot(a)), output_slot)),
                Gate::Input => unreachable!("input nodes are not scheduled as gates"),
            }
            for operand in nodes[n].gate.list_operands() {
                reader_counts[operand] -= 1;
                free_slots.extend(
                    (reader_counts[operand] == 0 && !is_input(&operand))
                        .then_some(node_slots[operand]),
                );
            }
        }
        let output_slots = outputs.into_iter().map(|n| node_slots[n]).collect();
        Self { input_count: inputs.len(), layers, output_slots, slot_count }
    }

    /// Returns the number of AND gates for each coefficient.
    pub fn count_and_gates(&self) -> usize {
        self.layers.iter().map(|layer| layer.and_gates.len()).sum()
    }

    /// Returns the number of layers of AND gates.
    pub fn get_and_depth(&self) -> usize {
        self.layers.len() - 1
    }

    pub async fn evaluate_gates<M: Multiplier>(
        &self,
        multiplier: &mut M,
        inputs: &[&Wires<M::Word>],
    ) -> Result<Wires<M::Word>, M::Error> {
        let word_count = inputs[0].word_count();
        let inputs = Vec::from_iter(inputs.iter().flat_map(|input| input.iter()));
        assert!(
            inputs.len() == self.input_count && inputs.iter().all(|wire| wire.len() == word_count),
            "`inputs` must have `input_count` wires of {word_count} words each"
        );
        let mut slots = SlotStorage {
            inputs,
            word_count,
            computed: SecretBuffer::zero((self.slot_count - self.input_count) * word_count),
        };

        for GateLayer { and_gates, local_gates } in &self.layers {
            if !and_gates.is_empty() {
                let [x, y] = [0, 1].map(|n| {
                    SecretBuffer::concat(and_gates.iter().map(|and| slots.get_slot(and[n])))
                });
                let products = multiplier.multiply_words(&x, &y).await?;
                for (&[a, b, output_slot], product) in
                    and_gates.iter().zip(products.chunks_exact(word_count))
                {
                    slots.borrow_gate_slots(a, b, output_slot).result.copy_from_slice(product);
                }
            }
            for &(gate, output_slot) in local_gates {
                match gate {
                    Gate::Not(a) => {
                        apply_gate(slots.borrow_gate_slots(a, a, output_slot), |a, _| !a)
                    }
                    Gate::Xor(a, b) => {
                        apply_gate(slots.borrow_gate_slots(a, b, output_slot), |a, b| a ^ b)
                    }
                    Gate::Select(a, b) => {
                        apply_gate(slots.borrow_gate_slots(a, b, output_slot), |a, b| a & b)
                    }
                    Gate::Input | Gate::And(..) => {
                        unreachable!("`local_gates` contains no input or AND gate")
                    }
                }
            }
        }
        Ok(Wires::new(
            word_count,
            SecretBuffer::concat(self.output_slots.iter().map(|&slot| slots.get_slot(slot))),
        ))
    }
}

struct SlotStorage<'a, W: Word> {
    inputs: Vec<&'a [W]>,
    word_count: usize,
    computed: SecretBuffer<W>,
}

impl<W: Word> SlotStorage<'_, W> {
    fn get_slot(&self, slot: usize) -> &[W] {
        let get_computed =
            || &self.computed[(slot - self.inputs.len()) * self.word_count..][..self.word_count];
        self.inputs.get(slot).copied().unwrap_or_else(get_computed)
    }

    /// Borrows the operands `a` and `b` and the result of a gate. `output_slot` differs from both.
    fn borrow_gate_slots(&mut self, a: usize, b: usize, output_slot: usize) -> GateSlots<'_, W> {
        let inputs = &self.inputs;
        let word_count = self.word_count;
        let (before, rest) = self.computed.split_at_mut((output_slot - inputs.len()) * word_count);
        let (result, after) = rest.split_at_mut(word_count);
        let get_operand = |slot: usize| match slot.checked_sub(inputs.len()) {
            None => inputs[slot],
            Some(index) if slot < output_slot => &before[index * word_count..][..word_count],
            Some(_) => &after[(slot - output_slot - 1) * word_count..][..word_count],
        };
        GateSlots { a: get_operand(a), b: get_operand(b), result }
    }
}

/// The operands and the result of one gate.
struct GateSlots<'a, W> {
    a: &'a [W],
    b: &'a [W],
    result: &'a mut [W],
}

fn apply_gate<W: Copy>(slots: GateSlots<W>, gate: impl Fn(W, W) -> W) {
    let GateSlots { a, b, result } = slots;
    for (result, (a, b)) in result.iter_mut().zip(a.iter().zip(b)) {
        *result = gate(*a, *b);
    }
}
