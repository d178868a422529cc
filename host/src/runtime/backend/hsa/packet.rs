//! Turning a launch into a packet and its arguments. Nothing checks a packet after this: the GPU
//! reads it straight from memory.

use bytemuck::Zeroable;

use super::program::Kernel;
use super::raw::*;
use crate::Result;
use crate::runtime::backend::Gpu;
use crate::runtime::launch::{Launch, MAX_ARGS};
use crate::types::error::require;

/// One dispatch's arguments, in cache lines of their own. RDNA 4's are the longest.
#[repr(C, align(256))]
pub(super) struct Arguments([u8; MAX_ARGS * 8]);

impl Arguments {
    pub(super) fn new(launch: &Launch, kernel: &Kernel) -> Result<Self> {
        let (mut block, mut end) = (Self([0; _]), 0usize);
        for arg in &launch.args {
            let (value, size) = arg.encode();
            let start = end.next_multiple_of(size);
            end = start + size;
            block.0[start..end].copy_from_slice(&value.to_le_bytes()[..size]);
        }
        require!(
            (end..=block.0.len()).contains(&(kernel.argument_bytes as usize)),
            "{} takes {} bytes of arguments, and was given {end}",
            launch.kernel.name(),
            kernel.argument_bytes
        );
        Ok(block)
    }
}

/// The barrier bit makes the queue run in order. Fences of agent scope order the packet with this
/// GPU's other packets. With `acquire` it also sees what the host wrote, and with `release` the
/// host sees what it and those before it wrote.
pub(super) fn header(kind: hsa_packet_type_t, acquire: bool, release: bool) -> u16 {
    let scope = |host| if host { HSA_FENCE_SCOPE_SYSTEM.0 } else { HSA_FENCE_SCOPE_AGENT.0 };
    let bits = kind.0 << HSA_PACKET_HEADER_TYPE.0
        | 1 << HSA_PACKET_HEADER_BARRIER.0
        | scope(acquire) << HSA_PACKET_HEADER_SCACQUIRE_FENCE_SCOPE.0
        | scope(release) << HSA_PACKET_HEADER_SCRELEASE_FENCE_SCOPE.0;
    bits as u16
}

/// A packet that only fences with the host, and completes `signal` in its turn.
pub(super) fn barrier(signal: hsa_signal_t) -> hsa_barrier_and_packet_t {
    hsa_barrier_and_packet_t {
        header: header(HSA_PACKET_TYPE_BARRIER_AND, true, true),
        completion_signal: signal,
        ..Zeroable::zeroed()
    }
}

/// The packet for `launch`, still without its header, the address of its arguments and its signal.
pub(super) fn dispatch(
    launch: &Launch,
    kernel: &Kernel,
    limits: &Gpu,
    max_workgroup_size: u32,
) -> Result<hsa_kernel_dispatch_packet_t> {
    let product = |sizes: [u64; 3]| sizes.into_iter().fold(1, u64::saturating_mul);
    let (name, workgroup) = (launch.kernel, launch.workgroup.map(u64::from));
    let threads = [0, 1, 2].map(|axis| u64::from(launch.grid[axis]) * workgroup[axis]);
    let lds_bytes = u64::from(kernel.static_lds_bytes) + u64::from(launch.lds_bytes);
    require!(
        (1..=max_workgroup_size.into()).contains(&product(workgroup)),
        "{}: a workgroup has 1 to {max_workgroup_size} threads, not {workgroup:?}",
        name.name()
    );
    require!(
        (1..=limits.max_total_threads).contains(&product(threads))
            && threads.iter().zip(&limits.max_threads).all(|(threads, most)| threads <= most),
        "{}: a grid has at most {:?} threads and from 1 to {} in all, not {threads:?}",
        name.name(),
        limits.max_threads,
        limits.max_total_threads
    );
    let most = limits.target.spec().lds_bytes;
    require!(
        lds_bytes <= most.into(),
        "{}: a workgroup has at most {most} bytes of LDS, not {lds_bytes}",
        name.name()
    );
    Ok(hsa_kernel_dispatch_packet_t {
        setup: 3 << HSA_KERNEL_DISPATCH_PACKET_SETUP_DIMENSIONS.0,
        workgroup_size_x: workgroup[0] as u16,
        workgroup_size_y: workgroup[1] as u16,
        workgroup_size_z: workgroup[2] as u16,
        grid_size_x: threads[0] as u32,
        grid_size_y: threads[1] as u32,
        grid_size_z: threads[2] as u32,
        private_segment_size: kernel.private_bytes,
        group_segment_size: lds_bytes as u32,
        kernel_object: kernel.object,
        ..Zeroable::zeroed()
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::internal::Target;
    use crate::runtime::launch::Arg;

    const KERNEL: Kernel =
        Kernel { object: 0x4000, argument_bytes: 20, static_lds_bytes: 16, private_bytes: 0 };

    fn launch(grid: [u32; 3], workgroup: [u32; 3], lds_bytes: u32) -> Launch {
        Launch {
            grid,
            workgroup,
            ..Launch::written(crate::catalogue::named("cast_any"), [1; 2], 1, lds_bytes, |_| ())
        }
    }

    /// With the limits that an MI300's runtime gives.
    fn packet(launch: Launch) -> Result<hsa_kernel_dispatch_packet_t> {
        let most = [i32::MAX as u32, 65535, 65535];
        let limits = Gpu {
            target: Target::Gfx942,
            max_workgroups: most,
            max_threads: most.map(u64::from),
            max_total_threads: u32::MAX.into(),
            compute_units: 304,
        };
        dispatch(&launch, &KERNEL, &limits, 1024)
    }

    #[test]
    fn a_packet_counts_threads_and_all_the_lds() -> Result<()> {
        let packet = packet(launch([5, 3, 7], [64, 4, 2], 65520))?;
        assert_eq!(
            (header(HSA_PACKET_TYPE_KERNEL_DISPATCH, false, false), packet.setup),
            (0x0b02, 3)
        );
        assert_eq!([packet.grid_size_x, packet.grid_size_y, packet.grid_size_z], [320, 12, 14]);
        assert_eq!(packet.group_segment_size, 65536);
        assert_eq!(barrier(packet.completion_signal).header, 0x1503);
        Ok(())
    }

    #[test]
    fn launches_past_a_limit_are_refused() {
        for (grid, workgroup, lds_bytes, cause) in [
            ([1, 1, 1], [64, 0, 1], 0, "a workgroup has 1 to"),
            ([1, 1, 1], [64, 4, 5], 0, "a workgroup has 1 to"),
            ([1, 1, 1], [u32::MAX; 3], 0, "a workgroup has 1 to"),
            ([1, 0, 1], [64, 1, 1], 0, "a grid"),
            ([1 << 21, 1, 1], [1024, 1, 1], 0, "a grid"),
            ([1, 32768, 1], [64, 2, 1], 0, "a grid"),
            ([1 << 20, 4, 1], [1024, 1, 1], 0, "a grid"),
            ([u32::MAX; 3], [1024, 1, 1], 0, "a grid"),
            ([1, 1, 1], [64, 1, 1], 65521, "LDS"),
            ([1, 1, 1], [64, 1, 1], u32::MAX, "LDS"),
        ] {
            let error = packet(launch(grid, workgroup, lds_bytes)).err();
            assert!(
                error.is_some_and(|error| error.to_string().contains(cause)),
                "{grid:?} {cause}"
            );
        }
    }

    #[test]
    fn arguments_are_aligned_padded_with_zeros_and_never_too_many() -> Result<()> {
        let mut launch = launch([1; 3], [1; 3], 0);
        launch.args.clear();
        launch.args.extend([Arg::U32(1), Arg::U64(2 << 32 | 3), Arg::F32(1.0)]);
        let block = Arguments::new(&launch, &KERNEL)?;
        assert_eq!(bytemuck::cast_slice::<u8, u32>(&block.0[..24]), [1, 0, 3, 2, 0x3f80_0000, 0]);
        launch.args.push(Arg::U32(4));
        assert!(Arguments::new(&launch, &KERNEL).is_err());
        Ok(())
    }
}
