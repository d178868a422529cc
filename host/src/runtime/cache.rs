//! The launches of operations that a device has planned before.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use arrayvec::ArrayVec;
use lru::LruCache;

use crate::runtime::launch::{Arg, Launch, MAX_ARGS, Visit};
use crate::{Error, Result};

const DEFAULT_CAPACITY: usize = 1024;

/// An operation with more launches is not kept, which bounds the size of an entry.
const MAX_LAUNCHES: usize = 8;

/// The state of a device's plan cache, from [`Device::plan_cache`](crate::Device::plan_cache).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PlanCacheInfo {
    /// The plans that it holds.
    pub len: usize,
    /// The most that it will hold.
    pub capacity: usize,
    /// How often it has had the plan that was wanted.
    pub hits: u64,
    /// How often it has not.
    pub misses: u64,
}

/// An operation's launches, for tensors at any addresses that are aligned alike.
pub(crate) struct Template {
    launches: Vec<Unbound>,
    pub(crate) workspace_bytes: usize,
}

struct Unbound {
    launch: Launch,
    /// The position of each argument that is a tensor, and of its role.
    tensors: ArrayVec<(u8, u8), MAX_ARGS>,
}

impl Template {
    /// Of the launches that `make` shows, whose tensors are named among `roles`. None if there are
    /// too many, or if making them fails.
    pub(crate) fn new(
        make: impl FnOnce(Visit<'_>) -> Result<()>,
        roles: &[&str],
        workspace_bytes: usize,
    ) -> Option<Self> {
        let mut launches = Vec::with_capacity(1);
        let outcome = make(&mut |launch| {
            let unbound = Unbound::new(launch, roles).filter(|_| launches.len() < MAX_LAUNCHES);
            // The error only stops the visits, and is not seen.
            launches.push(unbound.ok_or(Error::Runtime(String::new()))?);
            Ok(())
        });
        outcome.ok().map(|()| Self { launches, workspace_bytes })
    }

    /// `bases` has the address of each role's storage.
    pub(crate) fn launches(&self, bases: &[u64], visit: Visit<'_>) -> Result<()> {
        self.launches.iter().try_for_each(|Unbound { launch, tensors }| {
            let mut launch = launch.clone();
            for &(argument, role) in tensors {
                if let Arg::Tensor(operand) = &mut launch.args[usize::from(argument)] {
                    operand.base = bases[usize::from(role)];
                }
            }
            visit(&launch)
        })
    }
}

impl Unbound {
    fn new(launch: &Launch, roles: &[&str]) -> Option<Self> {
        let mut tensors = ArrayVec::new();
        for (position, argument) in launch.args.iter().enumerate() {
            if let Arg::Tensor(operand) = argument
                && !operand.is_workspace()
            {
                let role = roles.iter().position(|&role| role == operand.name)?;
                tensors.push((position as u8, role as u8));
            }
        }
        Some(Self { launch: launch.clone(), tensors })
    }
}

/// Drops the plan that has gone unused for longest. Nothing is planned or launched under its lock.
pub(crate) struct Cache(Mutex<State>);

struct State {
    /// Bounded by `shrink`, so that it takes memory only as it fills.
    plans: LruCache<Box<[u64]>, Arc<Template>>,
    capacity: usize,
    hits: u64,
    misses: u64,
}

impl Cache {
    pub(crate) fn new() -> Self {
        let plans = LruCache::unbounded();
        Self(Mutex::new(State { plans, capacity: DEFAULT_CAPACITY, hits: 0, misses: 0 }))
    }

    pub(crate) fn info(&self) -> PlanCacheInfo {
        let State { ref plans, capacity, hits, misses } = *self.lock();
        PlanCacheInfo { len: plans.len(), capacity, hits, misses }
    }

    pub(crate) fn set_capacity(&self, capacity: usize) {
        let mut state = self.lock();
        state.capacity = capacity;
        state.shrink();
    }

    pub(crate) fn find(&self, key: &[u64]) -> Lookup {
        let mut state = self.lock();
        if let Some(template) = state.plans.get(key).cloned() {
            state.hits += 1;
            return Lookup::Hit(template);
        }
        state.misses += 1;
        Lookup::Miss { has_room: state.capacity > 0 }
    }

    pub(crate) fn insert(&self, key: &[u64], template: Arc<Template>) {
        let key = key.into();
        let mut state = self.lock();
        state.plans.put(key, template);
        state.shrink();
    }

    fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub(crate) enum Lookup {
    Hit(Arc<Template>),
    Miss { has_room: bool },
}

impl State {
    fn shrink(&mut self) {
        while self.plans.len() > self.capacity {
            self.plans.pop_lru();
        }
    }
}
