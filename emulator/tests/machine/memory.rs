//! Regions and address spaces.

use ferrotile_emulator::memory::{AddressSpace, MemoryError, Region};

use crate::random;

#[test]
fn a_sparse_region_of_16_gib_can_be_zeroed() {
    let region = Region::device(16 << 30).unwrap();
    let far = region.address() + (12 << 30);
    region.write(far, &[1; 8]).unwrap();
    region.fill(region.address(), region.size(), 0).unwrap();
    let mut bytes = [9; 8];
    region.read(far, &mut bytes).unwrap();
    assert_eq!(bytes, [0; 8]);
    assert!(region.is_written(far - 5000, 10_000));
}

#[test]
fn fills_and_copies_agree_with_a_model_of_every_byte() {
    const LEN: usize = 3 * 4096 + 100;
    let mut next = random(5);
    let mut below = |limit: usize| next() as usize % limit;
    for _ in 0..40 {
        let regions = [0, 1].map(|_| Region::device(LEN).unwrap());
        let mut models = [0, 1].map(|_| vec![None; LEN]);
        for _ in 0..8 {
            let (target, len) = (below(2), below(LEN) >> below(4));
            let (region, other) = (&regions[target], &regions[1 - target]);
            let (to, from) = (below(LEN - len), below(LEN - len));
            let address = region.address() + to as u64;
            let new: Vec<Option<u8>> = if below(2) == 0 {
                let value = [0, 0x0403_0201][below(2)];
                region.fill(address, len, value).unwrap();
                value.to_le_bytes().into_iter().map(Some).cycle().take(len).collect()
            } else {
                region.copy_from(address, other, other.address() + from as u64, len).unwrap();
                models[1 - target][from..from + len].to_vec()
            };
            models[target][to..to + len].copy_from_slice(&new);
            let mut bytes = vec![0; LEN];
            region.read(region.address(), &mut bytes).unwrap();
            let found = bytes.into_iter().zip(region.address()..);
            assert!(
                found
                    .map(|(byte, at)| region.is_written(at, 1).then_some(byte))
                    .eq(models[target].iter().copied())
            );
        }
    }
}

#[test]
fn only_bytes_inside_a_mapped_region_are_found() {
    let space = AddressSpace::default();
    for region in [Region::device(4096).unwrap(), Region::host_visible(4096).unwrap()] {
        let address = region.address();
        space.map(region.clone());
        let found = [address - 1, address, address + 4095, address + 4096]
            .map(|at| space.find(at).is_some());
        assert_eq!(found, [false, true, true, false]);
        assert_eq!(region.is_written(address, 1), region.is_host_visible());
        let error = MemoryError::OutOfBounds { address: address + 4095, len: 2 };
        assert_eq!(region.write(address + 4095, &[0; 2]), Err(error));
        space.unmap(address);
        assert!(space.find(address).is_none());
    }
    assert_eq!(Region::device(usize::MAX).unwrap_err(), MemoryError::OutOfMemory(usize::MAX));
}
