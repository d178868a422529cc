//! What `s_waitcnt` counts. Memory instructions take effect at once; this tracks which of them
//! the chip might not have finished, and so which registers a program may not yet touch.

use std::collections::VecDeque;
use std::mem::take;

use super::fault::{FaultKind, Step};
use super::lds::Arrival;
use crate::isa::rdna::Generation;
use crate::isa::registers::{RegisterSet, Span};
use crate::isa::{Counter, Instruction, Kind};

/// The counters stop here, and the chip then holds back further instructions.
const MOST_VECTOR: usize = 63;
const MOST_LDS_ON_CDNA: usize = 15;

#[derive(Default)]
pub struct Counters {
    rdna: Option<Generation>,
    /// The registers that each vector memory instruction fills, oldest first. None for a store.
    vector: VecDeque<Span>,
    /// How many have joined that queue, and the loads into LDS with their numbers among those.
    issued: usize,
    arrivals: VecDeque<(usize, Arrival)>,
    /// The same as `vector` for LDS instructions.
    lds: VecDeque<Span>,
    /// RDNA counts stores apart. This has the address and length of each run of bytes in each.
    stores: VecDeque<Vec<(u64, usize)>>,
    /// Those that the last barrier did not order, since they were still in flight.
    pub unordered: Vec<(u64, usize)>,
    /// Scalar loads return in any order, so only a count of zero says that one has.
    scalar: RegisterSet,
    /// The registers that the kernel descriptor does not allocate.
    absent: RegisterSet,
    /// All of the above, and perhaps more.
    suspect: RegisterSet,
}

fn keep_newest<T>(queue: &mut VecDeque<T>, count: usize) {
    queue.drain(..queue.len().saturating_sub(count));
}

impl Counters {
    pub fn reset(&mut self, rdna: Option<Generation>, absent: RegisterSet) {
        (self.rdna, self.absent) = (rdna, absent);
        self.stores.clear();
        self.arrivals.clear();
        self.unordered.clear();
        self.wait(0, 0);
    }

    #[inline(always)]
    pub fn issue(&mut self, kind: &Kind, stored: &mut Option<Vec<(u64, usize)>>) {
        let (queue, most) = match kind {
            Kind::Global(_) | Kind::Buffer(_) => match stored {
                Some(stored) if kind.loaded().count == 0 => return self.store(take(stored)),
                _ => {
                    self.issued += 1;
                    (&mut self.vector, MOST_VECTOR)
                }
            },
            Kind::Lds(_) if self.rdna.is_some() => (&mut self.lds, MOST_VECTOR),
            Kind::Lds(_) => (&mut self.lds, MOST_LDS_ON_CDNA),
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

    /// Notes where the instruction that is about to be issued loads into LDS.
    pub fn expect(&mut self, arrival: Arrival) {
        self.arrivals.push_back((self.issued, arrival));
    }

    /// Takes the oldest load into LDS, if it has been waited for.
    pub fn arrived(&mut self) -> Option<Arrival> {
        let &(number, arrival) = self.arrivals.front()?;
        let has_arrived = number + self.vector.len() < self.issued;
        has_arrived.then(|| self.arrivals.pop_front()).map(|_| arrival)
    }

    fn store(&mut self, stored: Vec<(u64, usize)>) {
        keep_newest(&mut self.stores, MOST_VECTOR - 1);
        self.stores.push_back(stored);
    }

    /// Counts an instruction that moves no data.
    pub fn count(&mut self, counter: Counter) {
        if matches!(counter, Counter::Stores) {
            return self.store(Vec::new());
        }
        keep_newest(&mut self.vector, MOST_VECTOR - 1);
        self.vector.push_back(Span::default());
    }

    pub fn wait_for(&mut self, counter: Counter, count: u8) {
        match counter {
            Counter::Stores => return keep_newest(&mut self.stores, count.into()),
            Counter::Loads => keep_newest(&mut self.vector, count.into()),
            Counter::Lds => keep_newest(&mut self.lds, count.into()),
            Counter::Scalars if count == 0 => self.scalar = RegisterSet::default(),
            Counter::Scalars => {}
        }
        self.gather_suspects();
    }

    /// Notes the stores that are in flight as the wave comes to a barrier.
    pub fn hold_stores(&mut self) {
        self.unordered.clear();
        self.unordered.extend(self.stores.iter().flatten());
    }

    pub fn wait(&mut self, vm: u8, lgkm: u8) {
        keep_newest(&mut self.vector, vm.into());
        keep_newest(&mut self.lds, lgkm.into());
        if lgkm == 0 {
            self.scalar = RegisterSet::default();
        }
        self.gather_suspects();
    }

    #[inline(always)]
    fn gather_suspects(&mut self) {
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
        // A load may overwrite an earlier one of its own kind, which returns first. RDNA 4 counts
        // vector loads in order, but may write their registers in any.
        let overtaken = match instruction.kind {
            Kind::Lds(_) => vector,
            _ if self.rdna == Some(Generation::Rdna4) => vector | lds,
            _ => lds,
        };
        match (used & (vector | lds | self.scalar) | instruction.registers & overtaken).first() {
            Some(register) => {
                Err(FaultKind::MissingWait { register: register.to_string() }.in_wave())
            }
            None => Ok(()),
        }
    }
}
