//! What `s_waitcnt` counts. Memory instructions take effect at once; this tracks which of them
//! the chip might not have finished, and so which registers a program may not yet touch.

use std::collections::VecDeque;

use super::fault::{FaultKind, Step};
use crate::isa::registers::{RegisterSet, Span};
use crate::isa::{Instruction, Kind};

/// The counters stop here, and the chip then holds back further instructions.
const MOST_VECTOR: usize = 63;
const MOST_LDS: usize = 15;

#[derive(Default)]
pub struct Counters {
    /// The registers that each vector memory instruction fills, oldest first. None for a store.
    vector: VecDeque<Span>,
    /// The same for LDS instructions.
    lds: VecDeque<Span>,
    /// Scalar loads return in any order, so only a count of zero says that one has.
    scalar: RegisterSet,
    /// The registers that the kernel descriptor does not allocate.
    absent: RegisterSet,
    /// All of the above, and perhaps more.
    suspect: RegisterSet,
}

fn keep_newest(queue: &mut VecDeque<Span>, count: usize) {
    queue.drain(..queue.len().saturating_sub(count));
}

impl Counters {
    pub fn reset(&mut self, absent: RegisterSet) {
        self.absent = absent;
        self.wait(0, 0);
    }

    #[inline(always)]
    pub fn issue(&mut self, kind: &Kind) {
        let (queue, most) = match kind {
            Kind::Global(_) | Kind::Buffer(_) => (&mut self.vector, MOST_VECTOR),
            Kind::Lds(_) => (&mut self.lds, MOST_LDS),
            Kind::ScalarLoad(load) => {
                self.scalar.insert(load.dst);
                return self.suspect.insert(load.dst);
            }
            _ => return,
        };
        if queue.len() == most {
            queue.pop_front();
        }
        queue.push_back(kind.loaded());
        self.suspect.insert(kind.loaded());
    }

    pub fn wait(&mut self, vm: u8, lgkm: u8) {
        keep_newest(&mut self.vector, vm.into());
        keep_newest(&mut self.lds, lgkm.into());
        if lgkm == 0 {
            self.scalar = RegisterSet::default();
        }
        self.suspect = self.absent | self.scalar;
        self.vector.iter().chain(&self.lds).for_each(|&span| self.suspect.insert(span));
    }

    pub fn is_writing_lds(&self) -> bool {
        self.lds.iter().any(|loaded| loaded.count == 0)
    }

    #[inline(always)]
    pub fn check(&self, instruction: &Instruction) -> Step {
        if instruction.registers.intersects(&self.suspect) {
            self.examine(instruction)
        } else {
            Ok(())
        }
    }

    #[cold]
    fn examine(&self, instruction: &Instruction) -> Step {
        if let Some(register) = (instruction.registers & self.absent).first() {
            return Err(FaultKind::RegisterOutOfRange { register: register.to_string() }.in_wave());
        }
        let [vector, lds]: [RegisterSet; 2] =
            [&self.vector, &self.lds].map(|queue| queue.iter().copied().collect());
        let used: RegisterSet = instruction.kind.used().into_iter().collect();
        // A load may overwrite an earlier one of its own kind, which returns first.
        let overtaken = if matches!(instruction.kind, Kind::Lds(_)) { vector } else { lds };
        match (used & (vector | lds | self.scalar) | instruction.registers & overtaken).first() {
            Some(register) => {
                Err(FaultKind::MissingWait { register: register.to_string() }.in_wave())
            }
            None => Ok(()),
        }
    }
}
