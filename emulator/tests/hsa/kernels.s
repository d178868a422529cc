// The kernels of the HSA tests. To rebuild kernels.hsaco:
//   llvm-mc-22 -triple amdgcn-amd-amdhsa -mcpu=gfx942 -filetype=obj kernels.s -o kernels.o
//   ld.lld-22 -shared -s -z max-page-size=256 kernels.o -o kernels.hsaco
.amdhsa_code_object_version 5

.macro kernel name, arguments=0, lds=0
  .rodata
  .p2align 6
  .amdhsa_kernel \name
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_kernarg_size \arguments
    .amdhsa_group_segment_fixed_size \lds
    .amdhsa_next_free_vgpr 4
    .amdhsa_next_free_sgpr 8
    .amdhsa_accum_offset 4
  .end_amdhsa_kernel
  .text
  .globl \name
  .p2align 8
  .type \name,@function
\name:
.endm

// Adds one to the u32 that its argument points to.
kernel increment, arguments=8, lds=16
  s_load_dwordx2 s[4:5], s[0:1], 0
  v_mov_b32 v0, 0
  s_waitcnt lgkmcnt(0)
  global_load_dword v1, v0, s[4:5]
  s_waitcnt vmcnt(0)
  v_add_u32 v1, 1, v1
  global_store_dword v0, v1, s[4:5]
  s_endpgm

kernel trap
  s_trap 2
  s_endpgm

kernel illegal
  .long 0xffffffff
  s_endpgm

kernel spin
  s_branch -1

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - { .name: increment, .symbol: increment.kd, .kernarg_segment_size: 8, .kernarg_segment_align: 8,
      .group_segment_fixed_size: 16, .private_segment_fixed_size: 0, .wavefront_size: 64,
      .sgpr_count: 8, .vgpr_count: 4, .max_flat_workgroup_size: 256 }
  - { .name: trap, .symbol: trap.kd, .kernarg_segment_size: 0, .kernarg_segment_align: 8,
      .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .wavefront_size: 64,
      .sgpr_count: 8, .vgpr_count: 4, .max_flat_workgroup_size: 256 }
  - { .name: illegal, .symbol: illegal.kd, .kernarg_segment_size: 0, .kernarg_segment_align: 8,
      .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .wavefront_size: 64,
      .sgpr_count: 8, .vgpr_count: 4, .max_flat_workgroup_size: 256 }
  - { .name: spin, .symbol: spin.kd, .kernarg_segment_size: 0, .kernarg_segment_align: 8,
      .group_segment_fixed_size: 0, .private_segment_fixed_size: 0, .wavefront_size: 64,
      .sgpr_count: 8, .vgpr_count: 4, .max_flat_workgroup_size: 256 }
.end_amdgpu_metadata
