//! The loader and the decoder, on good and damaged files.

use ferrotile_emulator::code_object::{CodeObject, LoadError};
use object::{Object, ObjectSection, ObjectSymbol};

use crate::{OBJECT, Rig, random};

fn patched(at: usize, bytes: &[u8]) -> Result<CodeObject, LoadError> {
    let mut file = OBJECT.to_vec();
    file[at..at + bytes.len()].copy_from_slice(bytes);
    CodeObject::load(&file)
}

fn section_start(name: &str) -> usize {
    let file = object::File::parse(OBJECT).unwrap();
    file.section_by_name(name).unwrap().file_range().unwrap().0 as usize
}

#[test]
fn kernels_have_their_descriptor_and_metadata() {
    let unaligned = [&[0], OBJECT].concat();
    let code = CodeObject::load(&unaligned[1..]).unwrap();
    let kernel = code.kernel("flushing").unwrap();
    assert_eq!(code.kernels().len(), 5);
    assert_eq!((kernel.descriptor.kernarg_size, kernel.max_flat_workgroup_size), (20, 256));
    assert_eq!(code.kernel_at(kernel.address).unwrap().name, "flushing");
}

#[test]
fn each_kind_of_wrong_file_has_its_error() {
    const FLAGS: usize = 48;
    for flags in [0x530, 0x74c, 0x94c, 0x4c, 0x541, 0x55f] {
        assert_eq!(
            patched(FLAGS, &u32::to_le_bytes(flags)).unwrap_err(),
            LoadError::WrongTarget { flags }
        );
    }
    assert!(patched(FLAGS, &u32::to_le_bytes(0xe4c)).is_ok());
    let first_symbols_section = section_start(".dynsym") + 24 + 6;
    assert!(matches!(patched(first_symbols_section, &[0, 0]), Err(LoadError::UndefinedSymbol(_))));
    for len in (0..OBJECT.len()).step_by(97) {
        assert!(matches!(CodeObject::load(&OBJECT[..len]), Err(LoadError::Malformed(_))), "{len}");
    }
}

#[test]
fn damaged_headers_never_panic() {
    let (mut next, code_start) = (random(3), section_start(".text"));
    let places: Vec<usize> = (0..code_start).chain(OBJECT.len() - 1500..OBJECT.len() - 2).collect();
    let loads = (0..3000)
        .map(|_| patched(places[next() as usize % places.len()], &next().to_le_bytes()[..2]));
    let refused = loads.filter(Result::is_err).count();
    assert!((100..2900).contains(&refused), "{refused}");
}

#[test]
fn damaged_instructions_never_panic() {
    let file = object::File::parse(OBJECT).unwrap();
    let entry = file.symbol_by_name("programs").unwrap().address();
    let text = file.section_by_name(".text").unwrap();
    let (code, entry) = (text.data().unwrap(), (entry - text.address()) as usize);
    let lines: Vec<_> = CodeObject::load(OBJECT).unwrap().disassemble().collect();
    let is_worth_damaging = |text: &str| {
        !["s_mov_b32", "s_swap", "s_branch", "s_cbranch"]
            .iter()
            .any(|start| text.starts_with(start))
    };
    let starts = lines.iter().filter(|line| is_worth_damaging(&line.text));
    let starts: Vec<usize> = starts.map(|line| (line.address - text.address()) as usize).collect();
    let mut next = random(4);
    let mut completed = 0;
    for _ in 0..2000 {
        let bytes = code[starts[next() as usize % starts.len()]..].first_chunk().unwrap_or(&[0; 8]);
        let words = u64::from_le_bytes(*bytes) ^ 1 << (next() % 64) ^ 1 << (next() % 64);
        let is_jump = |word: u32| word >> 20 == 0xbf8;
        if is_jump(words as u32) || is_jump((words >> 32) as u32) {
            continue;
        }
        // After the kernel's 20 bytes of argument loads, and before two `s_endpgm`.
        let program = [words, 0xbf81_0000_bf81_0000];
        let code =
            patched(section_start(".text") + entry + 20, bytemuck::bytes_of(&program)).unwrap();
        let mut rig = Rig::new(code, "programs", 0, 512, &[0; 512]);
        rig.options.strict = next().is_multiple_of(2);
        completed += usize::from(rig.run().is_ok());
    }
    assert!((100..1900).contains(&completed), "{completed}");
}
