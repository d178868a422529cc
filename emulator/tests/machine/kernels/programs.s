; Short programs, chosen by the kernel's number. Each runs with s9 = 0 as it should be, and with
; s9 = 1 with its planted fault. v0 is the work-item, v1 four times that, v2 is 7, and v3 up are
; unwritten.

.set programs_so_far, 0

.macro program name
  s_endpgm
1:
  s_cmp_eq_u32 s8, programs_so_far
  s_cbranch_scc0 1f
  .set programs_so_far, programs_so_far + 1
.endm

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
  global_store_dword v1, \register, s[4:5]
.endm

.macro describe_output bytes
  s_mov_b64 s[12:13], s[4:5]
  s_mov_b32 s14, \bytes
  s_mov_b32 s15, 0x20000
.endm

kernel programs
  s_and_b32 s9, s8, 1
  s_lshr_b32 s8, s8, 1
  v_lshlrev_b32 v1, 2, v0
  v_mov_b32 v2, 7
  s_branch 1f

program store_overrun
  either "output v2", "global_store_dword v1, v2, s[4:5] offset:1"
program load_underrun
  either "global_load_dword v3, v1, s[4:5]", "global_load_dword v3, v1, s[4:5] offset:-4"
program buffer_overrun
  either "describe_output 512", "describe_output 516"
  buffer_store_dword v2, v1, s[12:15], 0 offen offset:4
program buffer_straddle
  either "describe_output 508", "describe_output 510"
  buffer_store_dword v2, v1, s[12:15], 0 offen
program lds_overrun
  either "ds_write_b32 v1, v2 offset:512", "ds_write_b32 v1, v2 offset:516"
program unwritten_lane
  v_cmp_ne_u32 vcc, 5, v0
  either "", "s_mov_b64 exec, vcc"
  v_mov_b32 v3, 1.0
  s_mov_b64 exec, -1
  v_mul_f32 v3, 0, v3
  output v3
program unwritten_selected
  v_cmp_eq_u32 vcc, 9, v0
  either "s_mov_b64 vcc, 0", ""
  v_cndmask_b32 v4, v2, v3, vcc
  output v4
program unwritten_half
  v_fma_mixlo_f16 v3, v2, v2, 0
  global_store_short v1, v3, s[4:5]
  either "v_fma_mixhi_f16 v3, v2, v2, 0", ""
  output v3
program unwritten_bytes
  v_cvt_pk_fp8_f32 v3, v2, v4
  either "s_mov_b32 s10, 0x04000400", "s_mov_b32 s10, 0x04000401"
  v_perm_b32 v4, v2, v3, s10
  output v4
program unwritten_masked
  v_mov_b32_sdwa v3, v2 dst_sel:WORD_0 dst_unused:UNUSED_PRESERVE src0_sel:DWORD
  v_add_u32 v3, v3, v2
  either "v_and_b32 v3, 0xffff, v3", "v_and_b32 v3, 0x1ffff, v3"
  output v3
program unwritten_pair
  either "v_pk_mul_f32 v[4:5], v[0:1], v[2:3] op_sel_hi:[1,0]", "v_pk_mul_f32 v[4:5], v[0:1], v[2:3]"
  output v5
program unwritten_neighbour
  v_mov_b32 v3, 0
  either "v_mov_b32_dpp v3, v0 row_bcast:15 row_mask:0xa", "v_mov_b32_dpp v3, v0 row_bcast:15"
  output v3
program unwritten_memory
  either "output v2", "global_store_short v1, v2, s[4:5]"
  global_load_dword v3, v1, s[4:5]
  s_waitcnt vmcnt(0)
  output v3
program unwritten_lds
  either "ds_write_b32 v1, v2", "ds_write_b32 v1, v3"
  ds_read_b32 v4, v1
  s_waitcnt lgkmcnt(0)
  output v4
program stale_lds
  s_lshl_b32 s10, s2, 8
  s_add_u32 s4, s4, s10
  s_addc_u32 s5, s5, 0
  s_and_b32 s10, s2, s9
  s_cbranch_scc1 4f
  ds_write_b32 v1, v2
4:
  ds_read_b32 v4, v1
  s_waitcnt lgkmcnt(0)
  v_lshlrev_b32 v1, 1, v0
  global_store_short v1, v4, s[4:5]
program unwritten_address
  either "v_mov_b32 v3, 0", "v_and_b32 v3, 4, v3"
  global_load_dword v4, v3, s[4:5]
program unwritten_branch
  either "s_mov_b32 s20, 0", ""
  s_cmp_eq_u32 s20, 3
  s_cbranch_scc1 0
program unwritten_mask
  v_cmp_lt_u32 s[20:21], 2, v0
  s_mov_b64 exec, s[20:21]
  v_mov_b32 v3, 1
  s_mov_b64 exec, -1
  v_cmp_eq_u32 vcc, 1, v3
  either "s_and_b64 exec, vcc, s[20:21]", "s_and_b64 exec, vcc, exec"
  output v2
program read_after_write
  ds_write_b32 v1, v2
  s_waitcnt lgkmcnt(0)
  either "s_barrier", ""
  v_xor_b32 v3, 256, v1
  ds_read_b32 v4, v3
program write_after_read
  ds_write_b32 v1, v2
  s_waitcnt lgkmcnt(0)
  s_barrier
  v_xor_b32 v3, 256, v1
  ds_read_b32 v4, v3
  s_waitcnt lgkmcnt(0)
  either "s_barrier", ""
  ds_write_b32 v1, v2
program write_after_write
  v_lshrrev_b32 v3, 6, v0
  either "ds_write_b8 v3, v2", "ds_write_b16 v3, v2"
program missed_barrier
  v_cmp_gt_u32 vcc, 64, v0
  either "", "s_cbranch_vccz 4f"
  s_barrier
4:
program masked_barrier
  v_cmp_ne_u32 vcc, 70, v0
  s_and_saveexec_b64 s[10:11], vcc
  either "s_mov_b64 exec, s[10:11]", ""
  s_barrier
program waves_write
  v_lshrrev_b32 v3, 6, v0
  either "global_store_byte v3, v2, s[4:5]", "global_store_short v3, v2, s[4:5]"
program wave_reads_late
  output v2
  either "s_barrier", ""
  v_xor_b32 v3, 256, v1
  global_load_dword v4, v3, s[4:5]
program wave_writes_late
  s_load_dword s10, s[6:7], 0x104
  s_waitcnt lgkmcnt(0)
  either "s_barrier", ""
  global_store_dword v1, v2, s[6:7]

; Each workgroup has 512 bytes from byte 700 on, which cross the boundaries of the check's blocks.
.macro own_part name
  program \name
  v_lshl_add_u32 v1, s2, 7, v0
  v_lshlrev_b32 v1, 2, v1
  v_add_u32 v1, 700, v1
  global_load_dword v3, v1, s[4:5]
  output v2
  s_barrier
  s_barrier
  v_cmp_eq_u32 vcc, 0, v0
  s_and_b32 s10, s2, 0xff
  s_cmp_eq_u32 s10, 1
  s_cselect_b64 exec, vcc, 0
.endm

own_part workgroups_write
  either "global_store_byte v1, v2, s[4:5]", "global_store_byte v1, v2, s[4:5] offset:-1"
own_part workgroup_reads
  either "global_load_ushort v4, v1, s[4:5] offset:510", "global_load_ushort v4, v1, s[4:5] offset:511"
program write_in_flight
  ds_write_b32 v1, v2
  either "s_waitcnt lgkmcnt(0)", "s_waitcnt vmcnt(0)"
  s_barrier
program early_use
  global_load_dword v3, v1, s[6:7]
  global_load_dword v4, v1, s[6:7]
  output v2
  either "s_waitcnt vmcnt(1)", "s_waitcnt vmcnt(2)"
  v_add_u32 v5, v3, v4
program early_overwrite
  global_load_dword v3, v1, s[6:7]
  either "global_load_dword v3, v1, s[6:7]", "v_mov_b32 v3, 0"
program early_lds_use
  ds_bpermute_b32 v3, v1, v2
  ds_bpermute_b32 v4, v1, v2
  s_waitcnt lgkmcnt(1)
  either "output v3", "output v4"
program early_scalar_use
  s_load_dword s20, s[6:7], 0
  s_load_dword s21, s[6:7], 4
  either "s_waitcnt lgkmcnt(0)", "s_waitcnt lgkmcnt(1)"
  v_mov_b32 v3, s20
program vector_beyond
  either "v_mov_b32 v23, 0", "v_mov_b32 v24, 0"
program accumulator_beyond
  either "v_accvgpr_write_b32 a7, 0", "v_accvgpr_write_b32 a8, 0"
program scalar_beyond
  either "s_mov_b32 s39, 0", "s_mov_b32 s48, 0"
program index_beyond
  either "s_set_gpr_idx_on 20, gpr_idx(DST)", "s_set_gpr_idx_on 21, gpr_idx(DST)"
  v_mov_b32 v3, 0
program early_indexed_use
  global_load_dword v3, v1, s[6:7]
  either "s_set_gpr_idx_on 1, gpr_idx(SRC0)", "s_set_gpr_idx_on 2, gpr_idx(SRC0)"
  v_mov_b32 v4, v1
program indexed_sum
  s_set_gpr_idx_on 1, gpr_idx(SRC0)
  either "s_set_gpr_idx_off", ""
  v_add_u32 v3, v1, v1
program trap
  either "", "s_trap 2"
program located_trap
  ; A word that the next eight push out, and then "kernels.rs:12".
  .irp word, -1, 0, 0, 0, 0, 0x6b000000, 0x656e7265, 0x722e736c, 0x32313a73
    s_mov_b32 m0, \word
    s_nop 0
    s_ttracedata
  .endr
  either "", "s_trap 2"
program unwritten_trace
  either "s_mov_b32 m0, 0", ""
  s_ttracedata
program flat
  either "", "flat_load_dword v3, v[0:1]"
program scratch
  either "", "scratch_load_dword v3, v1, off"
program matrix
  either "", "v_mfma_f32_16x16x16_f16 v[4:7], v[0:1], v[0:1], 0 blgp:1"
program early_matrix_use
  ds_read_b64 v[4:5], v2
  either "s_waitcnt lgkmcnt(0)", ""
  v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[4:5], 0
program matrix_beyond
  either "v_mfma_i32_16x16x32_i8 a[4:7], v[0:1], v[0:1], 0", "v_mfma_i32_16x16x32_i8 a[6:9], v[0:1], v[0:1], 0"
program wide_race
  v_mov_b32 v3, 0
  v_cmp_gt_u32 vcc, 64, v0
  s_cbranch_vccz 4f
  ds_read_b128 v[4:7], v3 offset:8
  s_endpgm
4:
  either "ds_write_b8 v3, v2 offset:24", "ds_write_b8 v3, v2 offset:23"
program runaway
  s_branch -1
program bank_conflicts
  either "v_mov_b32 v3, v1", "v_lshlrev_b32 v3, 3, v0"
  ds_write_b32 v3, v2

; Any 8 neighbours cover the banks once, but the twin's lanes 20 to 23 want those of lanes 0 to 3.
program wide_conflicts
  v_bfe_u32 v3, v0, 4, 1
  v_lshlrev_b32 v3, 2, v3
  v_and_b32 v4, 31, v0
  either "", "v_xor_b32 v4, v3, v4"
  v_lshlrev_b32 v4, 4, v4
  ds_read_b128 v[8:11], v4

; Each wave appends its workgroup and first work-item to the output, which starts with a count.
program order
  v_readfirstlane_b32 s10, v0
  s_mov_b64 exec, 1
  s_load_dword s11, s[4:5], 0
  s_waitcnt lgkmcnt(0)
  s_add_u32 s11, s11, 4
  v_mov_b32 v3, s11
  v_mov_b32 v4, 0
  global_store_dword v4, v3, s[4:5]
  v_lshl_or_b32 v4, s2, 8, v0
  global_store_dword v3, v4, s[4:5]

; Stores the packed ids at [group y][group x][z][y][x], for 2 x 2 groups of up to 4 x 4 x 4.
program ids
  v_bfe_u32 v3, v0, 10, 10
  v_bfe_u32 v4, v0, 20, 10
  v_and_b32 v1, 0x3ff, v0
  s_lshl1_add_u32 s10, s3, s2
  v_lshl_add_u32 v4, s10, 2, v4
  v_lshl_add_u32 v3, v4, 2, v3
  v_lshl_add_u32 v1, v3, 2, v1
  v_lshlrev_b32 v1, 2, v1
  output v0

; These map 16 bytes of input to 16 of output, in workgroups of 64.
.macro map name
  program \name
  v_lshl_add_u32 v1, s2, 6, v0
  v_lshlrev_b32 v1, 4, v1
  global_load_dwordx4 v[4:7], v1, s[6:7]
  s_waitcnt vmcnt(0)
.endm

map approximations
  v_rcp_f32 v8, v4
  v_rsq_f32 v9, v4
  v_sqrt_f32 v10, v4
  v_rcp_f32 v11, v4
  global_store_dwordx4 v1, v[8:11], s[4:5]
map trigonometry
  v_sin_f32 v8, v4
  v_cos_f32 v9, v4
  global_store_dwordx2 v1, v[8:9], s[4:5]
map half_approximations
  v_rcp_f16 v8, v4
  v_sqrt_f16 v9, v4
  v_log_f16 v10, v4
  v_sin_f16 v11, v4
  global_store_dwordx4 v1, v[8:11], s[4:5]
map double_approximations
  v_rcp_f64 v[8:9], v[4:5]
  v_rsq_f64 v[10:11], v[4:5]
  global_store_dwordx4 v1, v[8:11], s[4:5]
map divide_u32
  v_cvt_f32_u32 v8, v6
  v_rcp_iflag_f32 v8, v8
  v_mul_f32 v8, 0x4f7ffffe, v8
  v_cvt_u32_f32 v8, v8
  v_sub_u32 v9, 0, v6
  v_mul_lo_u32 v9, v9, v8
  v_mul_hi_u32 v9, v8, v9
  v_add_u32 v8, v8, v9
  v_mul_hi_u32 v8, v4, v8
  v_mul_lo_u32 v9, v8, v6
  v_sub_u32 v9, v4, v9
  .rept 2
  v_cmp_ge_u32 vcc, v9, v6
  v_sub_u32 v10, v9, v6
  v_cndmask_b32 v9, v9, v10, vcc
  v_addc_co_u32 v8, vcc, 0, v8, vcc
  .endr
  global_store_dwordx2 v1, v[8:9], s[4:5]
map mixed
  v_fma_mixlo_f16 v8, v4, v5, v6
  v_fma_mixhi_f16 v8, v4, v5, v6
  global_store_dword v1, v8, s[4:5]
map divide_f32
  v_div_scale_f32 v8, s[10:11], v6, v6, v4
  v_div_scale_f32 v10, vcc, v4, v6, v4
  v_rcp_f32 v9, v8
  v_fma_f32 v11, -v8, v9, 1.0
  v_fmac_f32 v9, v11, v9
  v_mul_f32 v11, v10, v9
  v_fma_f32 v12, -v8, v11, v10
  v_fmac_f32 v11, v12, v9
  v_fma_f32 v8, -v8, v11, v10
  v_div_fmas_f32 v8, v8, v9, v11
  v_div_fixup_f32 v4, v8, v6, v4
  global_store_dwordx4 v1, v[4:7], s[4:5]
map divide_f64
  v_div_scale_f64 v[8:9], s[10:11], v[6:7], v[6:7], v[4:5]
  v_div_scale_f64 v[12:13], vcc, v[4:5], v[6:7], v[4:5]
  v_rcp_f64 v[10:11], v[8:9]
  .rept 2
  v_fma_f64 v[14:15], -v[8:9], v[10:11], 1.0
  v_fmac_f64 v[10:11], v[10:11], v[14:15]
  .endr
  v_mul_f64 v[14:15], v[12:13], v[10:11]
  v_fma_f64 v[8:9], -v[8:9], v[14:15], v[12:13]
  v_div_fmas_f64 v[8:9], v[8:9], v[10:11], v[14:15]
  v_div_fixup_f64 v[4:5], v[8:9], v[6:7], v[4:5]
  global_store_dwordx4 v1, v[4:7], s[4:5]
  s_endpgm
1:
  s_trap 3
