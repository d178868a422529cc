; What gfx90a.s and gfx950.s share. `cargo xtask conformance decode` assembles each, compares it with
; its .hsaco, and says how to refresh the committed copy.
;
; Every kernel takes an output pointer (s[4:5]), an input pointer (s[6:7]) and a number (s8).

.amdhsa_code_object_version 5

.macro kernel name, denormals=3
  .rodata
  .p2align 6
  .amdhsa_kernel \name
    .amdhsa_user_sgpr_kernarg_segment_ptr 1
    .amdhsa_next_free_vgpr 32
    .amdhsa_accum_offset 16
    .amdhsa_next_free_sgpr 16
    .amdhsa_float_denorm_mode_32 \denormals
    .amdhsa_kernarg_size 20
  .end_amdhsa_kernel
  .text
  .globl \name
  .protected \name
  .type \name, @function
  .p2align 8
\name:
  s_load_dwordx4 s[4:7], s[0:1], 0
  s_load_dword s8, s[0:1], 16
  s_waitcnt lgkmcnt(0)
.endm

; `try "INSTRUCTION", A, B, C`, then the registers expected afterwards, in hexadecimal, in lane 0 or
; the lane in brackets. The inputs are in v2, v4 and v6, v0 is the lane, and v8 and v9 hold 0xdddddddd.
.macro try first, a=0, b=0, c=0, then="", and=""
  v_mov_b32 v2, \a
  v_mov_b32 v4, \b
  v_mov_b32 v6, \c
  v_mov_b32 v8, 0xdddddddd
  v_mov_b32 v9, v8
  \first
  \then
  \and
  s_waitcnt vmcnt(0) lgkmcnt(0)
  v_lshlrev_b32 v1, 3, v0
  global_store_dwordx2 v1, v[8:9], s[4:5]
  s_add_u32 s4, s4, 64 * 8
  s_addc_u32 s5, s5, 0
.endm

; One matrix instruction, chosen by the kernel's number. Each lane takes 96 bytes of input: A (from
; v4), B (from v8) and C (a[0:15]). It stores a[0:15].
.macro product instruction
  s_cmp_eq_u32 s8, products_so_far
  s_cbranch_scc0 1f
  \instruction
1:
  .set products_so_far, products_so_far + 1
.endm

.macro begin_products
  .set products_so_far, 0
  v_mul_u32_u24 v1, 96, v0
  global_load_dwordx4 v[4:7], v1, s[6:7]
  global_load_dwordx4 v[8:11], v1, s[6:7] offset:16
  .irp first, 0, 4, 8, 12
  global_load_dwordx4 a[\first:\first + 3], v1, s[6:7] offset:32 + 4 * \first
  .endr
  s_waitcnt vmcnt(0)
.endm

.macro end_products
  v_lshlrev_b32 v1, 6, v0
  .irp first, 0, 4, 8, 12
  global_store_dwordx4 v1, a[\first:\first + 3], s[4:5] offset:4 * \first
  .endr
  s_endpgm
.endm

; Never run. `pair N, FIRST, SECOND ; RULE` plants the two with N - 1 wait states between them, and
; then with the N that are required. A pair of 0 is one that no rule covers.
.macro pair states, first, second
  .irp short, 1, 0
    .if \states >= \short
      \first
      .rept \states - \short
      s_nop 0
      .endr
      \second
      s_endpgm
    .endif
  .endr
.endm

.amdgpu_metadata
amdhsa.version: [1, 2]
amdhsa.kernels:
  - {.name: instructions, .symbol: instructions.kd, .max_flat_workgroup_size: 64,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 64, .sgpr_count: 22,
     .vgpr_count: 32, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
  - {.name: products, .symbol: products.kd, .max_flat_workgroup_size: 64,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 64, .sgpr_count: 22,
     .vgpr_count: 32, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
  - {.name: special, .symbol: special.kd, .max_flat_workgroup_size: 128,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 64, .sgpr_count: 22,
     .vgpr_count: 32, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
  - {.name: waits, .symbol: waits.kd, .max_flat_workgroup_size: 64,
     .kernarg_segment_size: 20, .kernarg_segment_align: 8, .wavefront_size: 64, .sgpr_count: 22,
     .vgpr_count: 32, .group_segment_fixed_size: 0, .private_segment_fixed_size: 0}
.end_amdgpu_metadata
