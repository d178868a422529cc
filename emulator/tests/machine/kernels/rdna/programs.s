; Short programs, as in ../programs.s. One with a comment has a planted fault, whose message holds
; the comment's phrases. v0 is the work-item, v1 four times that, v2 is 7, and v3 up are unwritten.

.set programs_so_far, 0

.macro program name
  s_endpgm
1:
  s_cmp_eq_u32 s8, programs_so_far
  s_cbranch_scc0 1f
  .set programs_so_far, programs_so_far + 1
.endm

.irp generation, 3, 4
  .macro program\generation name
    program \name
  .endm
.endr

.macro either right, wrong
  s_cmp_eq_u32 s9, 0
  s_cbranch_scc0 2f
  \right
  s_branch 3f
2:
  \wrong
3:
.endm

.macro output register
  global_store_b32 v1, \register, s[4:5]
.endm

.macro describe_output bytes, last=0x31004000
  s_mov_b64 s[12:13], s[4:5]
  s_mov_b32 s14, \bytes
  s_mov_b32 s15, \last
.endm

.macro fill first, count, value
  .set at, \first
  .rept \count
    v_mov_b32 v[at], \value
    .set at, at + 1
  .endr
.endm

; A is from v8 on, B from v16, and D from v24.
.macro product name=f32_16x16x16_f16, registers=8, addend=0
  .set last, (\registers >> is_rdna4) - 1
  v_wmma_\name v[24:31], v[8:8 + last], v[16:16 + last], \addend
.endm

kernel programs
  s_and_b32 s9, s8, 1
  s_lshr_b32 s8, s8, 1
  v_lshlrev_b32 v1, 2, v0
  v_mov_b32 v2, 7
  s_branch 1f

program store_overrun ; wave 3, lane 31: a store of 4 bytes
  either "output v2", "global_store_b32 v1, v2, s[4:5] offset:1"
program buffer_straddle ; wave 3, lane 31 | ends outside the buffer
  either "describe_output 508", "describe_output 510"
  buffer_store_b32 v2, v1, s[12:15], null offen
program range_check ; not the raw one
  either "describe_output 512", "describe_output 512, 0x20000"
  buffer_store_b32 v2, v1, s[12:15], null offen
program no_format ; no data format
  either "describe_output 512", "describe_output 512, 0x31000000"
  buffer_store_b32 v2, v1, s[12:15], null offen
program lds_overrun ; wave 3, lane 31 | LDS address 0x400
  either "ds_store_b32 v1, v2 offset:512", "ds_store_b32 v1, v2 offset:516"
program vector_beyond ; v40 is beyond
  either "v_mov_b32 v39, 0", "v_mov_b32 v40, 0"
program index_beyond ; v40 is beyond
  either "s_mov_b32 m0, 36", "s_mov_b32 m0, 37"
  v_movreld_b32 v3, 0
program unwritten_half ; global_store_b32 | a stored value depends on
  global_load_d16_b16 v3, v1, s[6:7]
  wait_loads 0
  global_store_b16 v1, v3, s[4:5]
  either "v_fma_mixhi_f16 v3, v2, v2, 0", ""
  output v3
program unwritten_byte ; a stored value depends on
  v_fma_mixhi_f16 v3, v2, v2, 0
  either "v_cvt_f32_ubyte2 v3, v3", "v_cvt_f32_ubyte1 v3, v3"
  output v3
program unwritten_bit ; a branch depends on
  s_lshl_b32 s10, s10, 1
  either "s_bitcmp1_b32 s10, 0", "s_bitcmp1_b32 s10, 1"
  s_cbranch_scc1 0
program unwritten_dual ; a stored value depends on
  either "v_mov_b32 v4, 0", ""
  v_dual_mov_b32 v4, v2 :: v_dual_mov_b32 v5, v4
  output v5
program unwritten_row ; lane 16: a stored value depends on
  either "", "s_mov_b32 exec_lo, -2"
  v_mov_b32 v3, 0
  s_mov_b32 exec_lo, -1
  v_permlanex16_b32 v3, v3, 0, 0
  output v3
program unwritten_fetched ; lane 1: a stored value depends on
  s_mov_b32 exec_lo, -2
  v_mov_b32 v3, 0
  either "v_mov_b32 v3, v3 row_shr:1", "v_mov_b32 v3, v3 row_shr:1 fi:1"
  output v3
program unwritten_column ; lane 3: a stored value depends on
  fill 8, 8, 0
  either "", "s_mov_b32 exec_lo, 0xfff7ffff"
  fill 16, 8, 0
  s_mov_b32 exec_lo, -1
  product
  output v31
program unwritten_integers ; a stored value depends on
  either "fill 8, 4, 0", "fill 8, 4, 1"
  product i32_16x16x16_iu8, 4
  output v24
program masked_product ; lane 0: a WMMA needs every lane
  either "", "s_mov_b32 exec_lo, -2"
  product
program lds_race ; race on LDS address
  ds_store_b32 v1, v2
  wait_lds 0
  either barrier, ""
  v_xor_b32 v3, 128, v1
  ds_load_b32 v3, v3
program write_in_flight ; an LDS write is still in flight
  ds_store_b32 v1, v2
  either "wait_lds 0", "wait_lds 1"
  barrier
program store_in_flight ; race on global address
  output v2
  global_store_b32 v1, v2, s[6:7]
  either "wait_stores 1", "wait_loads 0"
  barrier
  v_xor_b32 v3, 128, v1
  global_load_b32 v3, v3, s[4:5]
program missed_barrier ; does not reach this barrier
  v_readfirstlane_b32 s10, v0
  s_and_b32 s10, s10, 32
  s_mul_i32 s10, s10, s9
  s_cmp_eq_u32 s10, 0
  s_cbranch_scc0 4f
  barrier
4:
program early_use ; v3 is used before
  global_load_b32 v3, v1, s[6:7]
  either "global_load_b32 v4, v1, s[6:7]", "output v2"
  wait_loads 1
  output v3
program early_half ; v3 is used before
  global_load_d16_b16 v3, v1, s[6:7]
  either "wait_loads 0", ""
  ds_load_u16_d16_hi v3, v1
program early_lds_use ; v3 is used before
  ds_load_b32 v3, v1
  .rept 20
    ds_load_b32 v4, v1
  .endr
  either "wait_lds 20", "wait_lds 21"
  v_mov_b32 v5, v3
program early_scalar_use ; s21 is used before
  s_load_b32 s21, s[6:7], 0
  v_cmp_eq_u32 s20, v0, v0
  either "wait_scalars 0", "wait_scalars 1"
  v_cndmask_b32 v3, 0, 1, s21
program trap ; trap 2
  either "", "s_trap 2"
program located_trap ; trap 2 at kernels.rs:12
  ; A word that the next eight push out, and then "kernels.rs:12".
  .irp word, -1, 0, 0, 0, 0, 0x6b000000, 0x656e7265, 0x722e736c, 0x32313a73
    s_mov_b32 m0, \word
    s_ttracedata
  .endr
  either "", "s_trap 2"

; Each work-item stores its packed ids and its workgroup's, at its place in a grid of 2 x 2 x 2
; workgroups of 16 x 8 x 8, after passing them through LDS to a work-item 16 waves away. With
; the fault, those two write the same LDS.
program ids
  v_and_b32 v3, 0x3ff, v0
  v_bfe_u32 v4, v0, 10, 10
  v_lshrrev_b32 v5, 20, v0
  v_lshl_add_u32 v4, v5, 3, v4
  v_lshl_add_u32 v3, v4, 4, v3
  s_lshl1_add_u32 s10, s38, s37
  s_lshl1_add_u32 s10, s10, s36
  v_lshl_or_b32 v4, s10, 28, v0
  v_lshlrev_b32 v3, 2, v3
  either "", "v_and_b32 v3, 2047, v3"
  ds_store_b32 v3, v4
  wait_lds 0
  barrier
  v_xor_b32 v3, 2048, v3
  ds_load_b32 v4, v3
  v_lshl_add_u32 v1, s10, 12, v3
  wait_lds 0
  output v4

; Each lane reads 8 registers of A, of B and of C, and stores D.
.macro multiply name
  v_mul_u32_u24 v3, 96, v0
  .irp at, 0, 4, 8, 12, 16, 20
    global_load_b128 v[8 + \at:11 + \at], v3, s[6:7] offset:4 * \at
  .endr
  wait_loads 0
  product \name, 8, v[24:31]
  v_lshlrev_b32 v3, 5, v0
  global_store_b128 v3, v[24:27], s[4:5]
  global_store_b128 v3, v[28:31], s[4:5] offset:16
.endm
program f16
  multiply f32_16x16x16_f16
program bf16
  multiply f32_16x16x16_bf16

.if is_rdna4
program4 overtaken_load ; v3 is used before
  global_load_b32 v3, v1, s[6:7]
  either "wait_loads 0", ""
  global_load_b32 v3, v1, s[6:7]
program4 counted_invalidate ; v3 is used before
  global_load_b32 v3, v1, s[6:7]
  either "global_inv scope:SCOPE_SE", "global_wb scope:SCOPE_DEV"
  s_wait_loadcnt_dscnt 0x100
  output v3
program4 wrong_counter ; s20 is used before
  s_load_b32 s20, s[6:7], 0
  either "s_wait_kmcnt 0", "s_wait_dscnt 0"
  s_mov_b32 s21, s20
program4 no_signal ; without a signal
  either "s_barrier_signal -1", ""
  s_barrier_wait -1
program4 two_signals ; signalled twice
  either "", "s_barrier_signal -1"
  barrier
program4 inside_barrier ; between its signal and its wait
  s_barrier_signal -1
  either "v_mov_b32 v3, 0", "ds_store_b32 v1, v2"
  s_barrier_wait -1
program4 late_wait ; s_barrier_signal | an LDS write is still in flight
  ds_store_b32 v1, v2
  either "wait_lds 0", ""
  s_barrier_signal -1
  wait_lds 0
  s_barrier_wait -1
.else
program3 unequal_halves ; lane 16: v23 differs between the halves
  fill 8, 16, 0
  either "v_and_b32 v23, 15, v0", "v_and_b32 v23, 31, v0"
  product
.endif
  s_endpgm
1:
  s_trap 1
