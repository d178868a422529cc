; The source of gfx1100.hsaco and gfx1201.hsaco. `cargo xtask conformance decode`
; assembles it for each, compares them, and says how to refresh the committed copies.
;
; Every kernel takes an output pointer (s[4:5]), an input pointer (s[6:7]) and a number (s8).
; A macro whose name ends in 3 or 4 is for that generation of RDNA alone.

.amdhsa_code_object_version 6
.set is_rdna4, (.amdgcn.gfx_generation_number == 12) & 1

.macro kernel name, denormals=3
  .rodata
  .p2align 6
  .amdhsa_kernel \name
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_system_sgpr_workgroup_id_y 1
    .amdhsa_system_sgpr_workgroup_id_z 1
    .amdhsa_system_vgpr_workitem_id 2
    .amdhsa_wavefront_size32 1
    .amdhsa_next_free_vgpr 40
    .amdhsa_next_free_sgpr 40
    .amdhsa_float_denorm_mode_32 \denormals
    .amdhsa_kernarg_size 20
  .end_amdhsa_kernel
  .text
  .globl \name
  .protected \name
  .type \name, @function
  .p2align 8
\name:
  ; The workgroup's x, y and z go to s36, s37 and s38.
  .if is_rdna4
    s_mov_b32 s36, ttmp9
    s_and_b32 s37, ttmp7, 0xffff
    s_lshr_b32 s38, ttmp7, 16
  .else
    s_mov_b64 s[36:37], s[2:3]
    s_mov_b32 s38, s4
  .endif
  s_load_b128 s[4:7], s[0:1], 0
  s_load_b32 s8, s[0:1], 16
  wait_scalars 0
.endm

.macro wait name, old, new
  .macro wait_\name count
    .if is_rdna4
      \new \count
    .else
      \old \count)
    .endif
  .endm
.endm
wait loads, "s_waitcnt vmcnt(", s_wait_loadcnt
wait stores, "s_waitcnt_vscnt null, (", s_wait_storecnt
wait lds, "s_waitcnt lgkmcnt(", s_wait_dscnt
wait scalars, "s_waitcnt lgkmcnt(", s_wait_kmcnt

.macro barrier
  .if is_rdna4
    s_barrier_signal -1
    s_barrier_wait -1
  .else
    s_barrier
  .endif
.endm

.include "instructions.s"
.include "programs.s"
.include "hazards.s"

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {.name: instructions, .symbol: instructions.kd, .max_flat_workgroup_size: 32,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 32, .sgpr_count: 42,
     .vgpr_count: 40, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
  - {.name: flushing, .symbol: flushing.kd, .max_flat_workgroup_size: 32,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 32, .sgpr_count: 42,
     .vgpr_count: 40, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
  - {.name: programs, .symbol: programs.kd, .max_flat_workgroup_size: 1024,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 32, .sgpr_count: 42,
     .vgpr_count: 40, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
  - {.name: hazards, .symbol: hazards.kd, .max_flat_workgroup_size: 32,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 32, .sgpr_count: 42,
     .vgpr_count: 40, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
.end_amdgpu_metadata
