//! Runs workgroups one after another on one thread, each wave in turn as far as its next barrier.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use super::counters::Counters;
use super::fault::{Step, Stop};
use super::global::Port;
use super::launch::Launch;
use super::lds::{Arrival, LocalShare};
use super::registers::{Bits, Registers, ScalarFile, VectorFile};
use super::schedule::{Shuffle, mix};
use super::{Counts, Fault, FaultKind, Site, indexing, matrix, salu, valu, wmma};
use crate::Processor;
use crate::code_object::Program;
use crate::isa::lanes::{Lanes, vectorised};
use crate::isa::registers::{ACCUMULATORS, M0};
use crate::isa::{Control, Instruction, Kind, Lds};

struct Wave<'a> {
    index: usize,
    /// The lanes that have a work-item.
    lanes: u64,
    registers: Registers,
    counters: Counters,
    program: &'a Program,
    /// The index of the next instruction.
    next: usize,
    /// The instruction that was started last.
    current: &'a Instruction,
    has_ended: bool,
    is_indexing: bool,
    /// Whether it is between the two halves of RDNA 4's barrier.
    has_signalled: bool,
    /// The last words that it sent to the thread trace, oldest first.
    trace: [[u8; 4]; 8],
}

/// What the waves of a thread share.
struct Unit<'a> {
    launch: &'a Launch<'a>,
    /// The earliest turn that has faulted on any thread, and this workgroup's turn.
    failed: &'a AtomicU64,
    turn: u64,
    /// How many waves the workgroup has.
    waves: usize,
    port: Port<'a>,
    lds: LocalShare,
    scratch: valu::Scratch,
    sums: matrix::Sums,
    counts: Counts,
}

pub struct Worker<'a> {
    unit: Unit<'a>,
    waves: Vec<Wave<'a>>,
}

impl<'a> Worker<'a> {
    pub fn new(launch: &'a Launch<'a>, failed: &'a AtomicU64) -> Self {
        let unit = Unit {
            launch,
            failed,
            turn: 0,
            waves: 0,
            port: Port::new(launch),
            lds: LocalShare::new(
                launch.code.processor(),
                launch.packet.group_segment_size,
                launch.mode.strict,
            ),
            scratch: valu::Scratch::default(),
            sums: [Lanes::ZERO; _],
            counts: Counts::default(),
        };
        Self { unit, waves: Vec::new() }
    }

    pub fn counts(&self) -> Counts {
        Counts { lds_bank_conflicts: self.unit.lds.bank_conflicts, ..self.unit.counts }
    }

    pub fn run_workgroup(&mut self, turn: u64, id: [u32; 3]) -> Result<(), Fault> {
        let launch = self.unit.launch;
        let count = launch.waves(id);
        while self.waves.len() < count {
            self.waves.push(Wave::new(launch, self.waves.len()));
        }
        let waves = &mut self.waves[..count];
        waves.iter_mut().for_each(|wave| wave.start(launch, id));
        (self.unit.turn, self.unit.waves) = (turn, count);
        self.unit.lds.start_workgroup();
        let mut seed = launch.options.seed ^ mix(turn);
        loop {
            seed = mix(seed);
            let order = Shuffle::new(count as u64, seed);
            for place in 0..count as u64 {
                let wave = &mut waves[order.get(place) as usize];
                if !wave.has_ended {
                    self.unit.run(wave).map_err(|stop| wave.fault(launch, id, *stop))?;
                }
            }
            let Some(waiting) = waves.iter().find(|wave| !wave.has_ended) else { break };
            if let Some((wave, kind)) = check_barrier(waves, waiting).filter(|_| launch.mode.strict)
            {
                return Err(wave.fault(launch, id, Stop { kind, lane: None }));
            }
            self.unit.lds.pass_barrier();
            self.unit.port.accesses.pass_barrier();
        }
        let outcome = self.unit.port.accesses.finish(&launch.accesses, id);
        outcome.map_err(|kind| Fault { kind, kernel: launch.kernel.name.clone(), site: None })
    }
}

fn check_barrier<'w, 'a>(
    waves: &'w [Wave<'a>],
    waiting: &'w Wave<'a>,
) -> Option<(&'w Wave<'a>, FaultKind)> {
    if let Some(absent) = waves.iter().find(|wave| wave.has_ended) {
        return Some((waiting, FaultKind::DivergentBarrier { absent_wave: absent.index as u32 }));
    }
    let writing = waves.iter().find(|wave| waves.len() > 1 && wave.counters.is_writing_lds());
    Some((writing?, FaultKind::UnfinishedLdsWrite))
}

impl<'a> Wave<'a> {
    fn new(launch: &Launch<'a>, index: usize) -> Self {
        let (program, next) = launch.entry;
        let registers =
            Registers { scalar: ScalarFile::new(false, 64), vector: VectorFile::default() };
        let (counters, current) = (Counters::default(), &program.instructions[next]);
        Self {
            index,
            lanes: 0,
            registers,
            counters,
            program,
            next,
            current,
            has_ended: false,
            is_indexing: false,
            has_signalled: false,
            trace: Default::default(),
        }
    }

    fn start(&mut self, launch: &Launch<'a>, workgroup: [u32; 3]) {
        self.lanes = launch.start_wave(&mut self.registers, workgroup, self.index);
        self.counters.reset(launch.code.processor().rdna(), launch.absent);
        (self.program, self.next) = launch.entry;
        (self.is_indexing, self.has_signalled, self.trace) = Default::default();
        (self.current, self.has_ended) = (&self.program.instructions[self.next], false);
    }

    #[cold]
    fn fault(&self, launch: &Launch, workgroup: [u32; 3], stop: Stop) -> Fault {
        let site = Site {
            address: self.current.address,
            instruction: self.current.to_string(),
            workgroup,
            wave: self.index as u32,
            lane: stop.lane.map(|lane| lane as u32),
        };
        Fault { kind: stop.kind, kernel: launch.kernel.name.clone(), site: Some(Box::new(site)) }
    }
}

/// Whether it accesses LDS, or stores to global memory.
fn is_shared_access(kind: &Kind) -> bool {
    match kind {
        Kind::Global(_) | Kind::Buffer(_) => kind.loaded().count == 0,
        _ => matches!(kind, Kind::Lds(Lds::One { .. } | Lds::Two { .. })),
    }
}

fn stray() -> Box<Stop> {
    FaultKind::Unsupported("control passes to an address that starts no instruction".into())
        .in_wave()
}

impl<'a> Unit<'a> {
    /// Runs a wave until it ends or comes to a barrier.
    fn run(&mut self, wave: &mut Wave<'a>) -> Step {
        self.check_wanted()?;
        self.port.accesses.start_stint();
        // Only in WGP mode can a workgroup's waves be behind different caches.
        let is_spread = self.launch.kernel.descriptor.rsrc1 >> 29 & 1 != 0;
        for &(address, len) in wave.counters.unordered.iter().filter(|_| is_spread) {
            self.port.accesses.record(address, len, true).map_err(FaultKind::in_wave)?;
        }
        vectorised(
            self,
            #[inline(always)]
            |unit| {
                while unit.step(wave)? {}
                Ok(())
            },
        )
    }

    /// Every loop passes through here.
    #[inline(always)]
    fn check_wanted(&self) -> Step {
        if self.launch.options.cancel.load(Relaxed) || self.failed.load(Relaxed) < self.turn {
            return Err(FaultKind::Cancelled.in_wave());
        }
        Ok(())
    }

    /// Executes one instruction, and says whether the wave goes on.
    #[inline(always)]
    fn step(&mut self, wave: &mut Wave<'a>) -> Step<bool> {
        let instruction = wave.program.instructions.get(wave.next).ok_or_else(stray)?;
        (wave.current, wave.next) = (instruction, wave.next + 1);
        wave.counters.check(instruction)?;
        let (registers, mode) = (&mut wave.registers, &self.launch.mode);
        match &instruction.kind {
            Kind::Vector(_) | Kind::Matrix(_) | Kind::Lane(_) if wave.is_indexing => {
                self.counts.valu += 1;
                self.move_indexed(wave)?;
            }
            Kind::Vector(vector) => {
                self.counts.valu += 1;
                valu::execute(registers, &mut self.scratch, mode, vector)?;
            }
            Kind::Dual(pair) => {
                self.counts.valu += 1;
                vectorised(
                    &mut self.scratch,
                    #[inline(always)]
                    |scratch| valu::execute_dual(registers, scratch, mode, pair),
                )?;
            }
            Kind::Uniform(vector) => {
                self.counts.valu += 1;
                valu::execute_uniform(registers, &mut self.scratch, mode, vector);
            }
            Kind::Indexed(_) => {
                self.counts.valu += 1;
                self.move_indexed(wave)?;
            }
            Kind::Wmma(product) => {
                self.counts.mfma += 1;
                vectorised(
                    registers,
                    #[inline(always)]
                    |registers| wmma::execute(registers, product, mode.strict),
                )?;
            }
            Kind::Matrix(product) => {
                self.counts.mfma += 1;
                matrix::execute(&mut registers.vector, &mut self.sums, mode, product);
            }
            Kind::Lane(lane_move) => {
                self.counts.valu += 1;
                salu::move_lanes(registers, lane_move)?;
            }
            Kind::Scalar(scalar) => {
                self.counts.salu += 1;
                match mode.flush_input | mode.flush_output {
                    true => salu::execute_flushing(&mut registers.scalar, mode, scalar),
                    false => salu::execute(&mut registers.scalar, scalar),
                }
            }
            Kind::Control(control) => {
                self.counts.salu += 1;
                return self.control(wave, control);
            }
            Kind::ScalarLoad(load) => {
                self.counts.salu += 1;
                self.port.scalar(&mut registers.scalar, load)?;
            }
            Kind::Global(access) => {
                self.counts.vmem += 1;
                vectorised(
                    &mut self.port,
                    #[inline(always)]
                    |port| port.global(registers, access),
                )?;
                self.deliver(wave)?;
            }
            Kind::Buffer(access) => {
                self.counts.vmem += 1;
                vectorised(
                    &mut self.port,
                    #[inline(always)]
                    |port| port.buffer(registers, access),
                )?;
                self.deliver(wave)?;
            }
            Kind::Lds(access) => {
                self.counts.lds += 1;
                self.counts.lds_writes += u64::from(instruction.kind.loaded().count == 0);
                let staging = &mut self.port.staging;
                vectorised(
                    &mut self.lds,
                    #[inline(always)]
                    |lds| lds.execute(registers, staging, wave.index, access),
                )?;
            }
            Kind::Unknown(_, family) => {
                return Err(FaultKind::Unsupported(format!("this {family}")).in_wave());
            }
        }
        if mode.strict {
            wave.counters.issue(&instruction.kind, &mut self.port.stored);
            if wave.has_signalled && is_shared_access(&instruction.kind) {
                return Err(FaultKind::SplitBarrier(
                    "no barrier orders an access between its signal and its wait",
                )
                .in_wave());
            }
        }
        Ok(true)
    }

    /// Takes what a load has staged to LDS, if it goes there.
    #[inline(always)]
    fn deliver(&mut self, wave: &mut Wave<'a>) -> Step {
        let Some((transfer, offset)) = wave.current.kind.load_to_lds() else { return Ok(()) };
        let arrival = Arrival::new(&wave.registers.scalar, transfer, offset)?;
        self.lds.receive(&mut self.port.staging, arrival, wave.index)?;
        if self.launch.mode.strict {
            self.lds.set_in_flight(arrival, wave.index, true);
            wave.counters.expect(arrival);
        }
        Ok(())
    }

    #[inline(always)]
    fn control(&mut self, wave: &mut Wave<'a>, control: &Control) -> Step<bool> {
        match *control {
            Control::Hint(_) | Control::Nop(_) | Control::WaitForAlu(_) => self.counts.waits += 1,
            Control::Cache { counter, .. } => {
                self.counts.waits += 1;
                counter.into_iter().for_each(|counter| wave.counters.count(counter));
            }
            Control::WaitFor(ref limits) => {
                self.counts.waits += 1;
                limits.iter().for_each(|&(counter, count)| wave.counters.wait_for(counter, count));
            }
            Control::Unreachable(_) => {
                return Err(FaultKind::Unsupported("this instruction".into()).in_wave());
            }
            Control::Signal => {
                self.counts.waits += 1;
                if std::mem::replace(&mut wave.has_signalled, true) {
                    return Err(FaultKind::SplitBarrier(
                        "a barrier is signalled twice without a wait",
                    )
                    .in_wave());
                }
                if self.waves > 1 && wave.counters.is_writing_lds() {
                    return Err(FaultKind::UnfinishedLdsWrite.in_wave());
                }
                wave.counters.hold_stores();
            }
            Control::Wait { vm, lgkm, .. } => {
                self.counts.waits += 1;
                wave.counters.wait(vm, lgkm);
                while let Some(arrival) = wave.counters.arrived() {
                    self.lds.set_in_flight(arrival, wave.index, false);
                }
            }
            Control::Trap(id) => {
                let text = String::from_utf8_lossy(wave.trace.as_flattened());
                return Err(FaultKind::Trap(id, text.trim_start_matches('\0').into()).in_wave());
            }
            Control::TraceData => {
                let word = wave.registers.scalar.get(M0, 1).specified("trace data")? as u32;
                wave.trace.rotate_left(1);
                wave.trace[7] = word.to_le_bytes();
            }
            Control::End => {
                wave.has_ended = true;
                return Ok(false);
            }
            Control::Barrier => {
                self.counts.barriers += 1;
                if self.launch.code.processor() != Processor::Gfx1201 {
                    wave.counters.hold_stores();
                } else if !std::mem::take(&mut wave.has_signalled) {
                    return Err(FaultKind::SplitBarrier(
                        "a barrier is waited for without a signal",
                    )
                    .in_wave());
                }
                let masked = wave.lanes & !wave.registers.scalar.exec()?;
                if masked != 0 && self.launch.mode.strict {
                    return Err(FaultKind::MaskedBarrier.in_lane(masked.trailing_zeros() as usize));
                }
                return Ok(false);
            }
            Control::Branch { condition, target, .. } => {
                if salu::holds(&wave.registers.scalar, condition)? {
                    self.check_wanted()?;
                    wave.next = target.ok_or_else(stray)?;
                }
            }
            Control::IndexOn { index, operands } => {
                indexing::set(&mut wave.registers.scalar, index, operands);
                wave.is_indexing = true;
            }
            Control::IndexOff => wave.is_indexing = false,
            Control::Pc { save, jump } => self.exchange_pc(wave, save, jump)?,
        }
        Ok(true)
    }

    #[cold]
    fn move_indexed(&mut self, wave: &mut Wave<'a>) -> Step {
        let (registers, mode) = (&mut wave.registers, &self.launch.mode);
        let resolved = indexing::resolve(&registers.scalar, wave.current)?;
        wave.counters.check(&resolved)?;
        registers.vector.reserve(ACCUMULATORS.into(), mode.strict);
        let Kind::Vector(vector) = &resolved.kind else { unreachable!("it is a move") };
        valu::execute(registers, &mut self.scratch, mode, vector)
    }

    fn exchange_pc(&self, wave: &mut Wave<'a>, save: Option<u8>, jump: Option<u8>) -> Step {
        let (code, file) = (self.launch.code, &mut wave.registers.scalar);
        let target = jump.map(|pair| file.get(pair, 2).specified("a branch")).transpose()?;
        if let Some(pair) = save {
            file.set(pair, 2, Bits::known(code.region().address() + wave.current.address + 4));
        }
        if let Some(target) = target {
            self.check_wanted()?;
            (wave.program, wave.next) =
                code.locate(self.launch.canonical(target)).ok_or_else(stray)?;
            wave.registers.vector.reserve(wave.program.vector_registers, self.launch.mode.strict);
        }
        Ok(())
    }
}
