; Never run. `pair N, FIRST, SECOND ; RULE` plants the two with N - 1 wait states between them, and
; then with the N that are required. A pair of 0 is one that no rule covers.

.macro idle states
  .if \states > 0
    s_nop \states - 1
  .endif
.endm

.macro spaced states, first, second
  \first
  idle \states
  \second
  s_endpgm
.endm

.macro pair states, first, second
  .if \states > 0
    spaced (\states-1), "\first", "\second"
  .endif
  spaced \states, "\first", "\second"
.endm

; The same where a branch is taken around a long wait, where one is not taken, and around a loop.
.macro path shape, states, first, second
  .irp spare, 2, 1
    .ifc \shape, loop
      1: \second
      s_nop 15
    .endif
    \first
    idle (\states-\spare)
    .ifc \shape, loop
      s_cbranch_scc1 1b
    .else
      .ifc \shape, taken
        s_cbranch_execz 1f
        s_nop 15
        1: \second
      .else
        s_cbranch_execz 1f
        \second
        1:
      .endif
    .endif
    s_endpgm
  .endr
.endm

kernel waits
pair 5, "v_readfirstlane_b32 s5, v0", "global_load_dword v1, v0, s[4:5]" ; vector memory reads an SGPR
pair 1, "s_mov_b32 m0, 0", "s_ttracedata" ; reads the M0
pair 5, "v_readlane_b32 s9, v0, 1", "buffer_store_dword v1, off, s[4:7], s9" ; vector memory reads an SGPR
pair 0, "s_mov_b32 s5, 0", "global_load_dword v1, v0, s[4:5]"
pair 2, "v_cmp_eq_u32 vcc, v0, v1", "v_cndmask_b32 v2, v0, v1, vcc" ; a VALU reads an SGPR
pair 2, "v_add_co_u32 v2, s[10:11], v0, v1", "v_mov_b32 v3, s11" ; a VALU reads an SGPR
pair 2, "v_cmpx_eq_u32 vcc, v0, v1", "v_mov_b32 v3, exec_lo" ; a VALU reads an SGPR
pair 0, "v_cmp_eq_u32 vcc, v0, v1", "v_cmp_eq_u32 vcc, v0, v2"
pair 0, "v_cmp_eq_u32 vcc, v0, v1", "s_mov_b64 exec, vcc"
pair 4, "v_readfirstlane_b32 s9, v0", "v_readlane_b32 s10, v1, s9" ; a lane is selected
pair 4, "v_readfirstlane_b32 s9, v0", "v_writelane_b32 v1, 0, s9" ; a lane is selected
pair 4, "v_div_scale_f32 v2, vcc, v0, v1, v0", "v_div_fmas_f32 v3, v4, v5, v6" ; v_div_fmas
pair 2, "v_mov_b32 v1, 0", "v_mov_b32_dpp v2, v1 row_shr:1" ; DPP reads or keeps
pair 2, "v_mov_b32 v2, 0", "v_mov_b32_dpp v2, v1 row_shr:1" ; DPP reads or keeps
pair 2, "ds_read_b32 v1, v0", "v_mov_b32_dpp v2, v1 row_shr:1" ; DPP reads or keeps
pair 5, "v_cmpx_eq_u32 vcc, v0, v1", "v_mov_b32_dpp v2, v1 row_shr:1" ; DPP runs under
pair 4, "v_cmpx_eq_u32 vcc, v0, v1", "v_readfirstlane_b32 s9, v0" ; a lane move or an MFMA runs under
pair 4, "v_cmpx_eq_u32 vcc, v0, v1", "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0" ; a lane move or an MFMA runs under
pair 0, "s_mov_b64 exec, -1", "v_mov_b32_dpp v2, v1 row_shr:1"
pair 1, "v_swap_b32 v1, v2", "v_readlane_b32 s9, v2, 0" ; a lane is read
pair 2, "v_mov_b32 v3, 0", "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0" ; an MFMA reads a VGPR
pair 2, "v_accvgpr_write_b32 a7, 0", "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[4:7]" ; an MFMA reads a VGPR
pair 1, "v_rcp_f32 v1, v0", "v_fmac_f32 v1, v0, v0" ; transcendental
pair 1, "v_sqrt_f64 v[2:3], v[0:1]", "v_mov_b32 v1, v3" ; transcendental
pair 0, "v_rcp_f32 v1, v0", "v_exp_f32 v2, v1"
pair 1, "v_mov_b32_sdwa v1, v0 dst_sel:BYTE_1", "v_mov_b32 v2, v1" ; written in part
pair 1, "v_fma_f16 v1, v0, v0, v0 op_sel:[0,0,0,1]", "v_mov_b32 v1, 0" ; written in part
pair 1, "v_pk_mul_f32 v[2:3], v[0:1], v[0:1]", "v_mov_b32 v1, v2" ; written in part
pair 1, "v_fma_mixhi_f16 v1, v0, v0, v0 op_sel_hi:[1,0,0]", "v_mov_b32 v2, v1" ; written in part
pair 0, "v_mov_b32_sdwa v1, v0 dst_sel:DWORD src0_sel:BYTE_1", "v_mov_b32 v2, v1"
pair 1, "v_cvt_pk_fp8_f32 v1, v2, v3", "v_cvt_pk_fp8_f32 v1, v4, v5 op_sel:[0,0,1]" ; conversions to fp8
pair 1, "v_cvt_pk_bf8_f32 v1, v2, v3", "v_cvt_pk_bf8_f32 v1, v4, v5 op_sel:[0,0,1]" ; conversions to fp8
pair 0, "v_cvt_pk_fp8_f32 v1, v2, v3", "v_cvt_pk_fp8_f32 v0, v4, v5 op_sel:[0,0,1]"
pair 2, "global_store_dwordx3 v0, v[2:4], s[4:5]", "v_mov_b32 v4, 0" ; store of over 8 bytes
pair 2, "buffer_store_dwordx4 a[0:3], off, s[4:7], 0", "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0" ; store of over 8 bytes
pair 1, "buffer_store_dwordx4 v[2:5], off, s[4:7], s9", "v_mov_b32 v4, 0" ; store of over 8 bytes
pair 0, "global_store_dwordx2 v0, v[2:3], s[4:5]", "v_mov_b32 v3, 0"
pair 3, "v_dot2_f32_f16 v1, v2, v3, v4", "ds_write_b32 v0, v1" ; dot product
pair 3, "v_dot4c_i32_i8 v1, v2, v3", "v_dot4c_i32_i8 v4, v2, v1" ; dot product
pair 0, "v_dot4c_i32_i8 v1, v2, v3", "v_dot4c_i32_i8 v1, v4, v5"
pair 7, "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0", "v_accvgpr_read_b32 v4, a3" ; result is used
pair 7, "v_mfma_i32_16x16x32_i8 v[4:7], v[0:1], v[2:3], v[4:7]", "ds_read_b32 v4, v0" ; result is used
pair 11, "v_mfma_f32_32x32x8_f16 v[4:19], v[0:1], v[2:3], 0", "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[18:19], 0" ; result is used
pair 5, "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0", "v_mfma_f32_16x16x16_f16 a[4:7], v[0:1], v[2:3], a[2:5]" ; overlaps
pair 9, "v_mfma_f32_32x32x8_f16 v[4:19], v[0:1], v[2:3], 0", "v_mfma_f32_16x16x16_f16 v[20:23], v[0:1], v[2:3], v[4:7]" ; overlaps
pair 0, "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0", "v_mfma_f32_16x16x16_f16 a[4:7], v[0:1], v[2:3], a[0:3]"
pair 5, "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0", "v_mfma_f32_16x16x16_bf16 a[0:3], v[0:1], v[2:3], a[0:3]" ; another kind of MFMA
pair 3, "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[4:7]", "v_accvgpr_write_b32 a4, 0" ; C is overwritten
pair 7, "v_mfma_f32_32x32x8_f16 v[4:19], v[0:1], v[2:3], v[20:35]", "v_mov_b32 v35, 0" ; C is overwritten
path taken, 5, "v_readfirstlane_b32 s5, v0", "global_load_dword v1, v0, s[4:5]" ; vector memory reads an SGPR
path untaken, 2, "v_mov_b32 v1, 0", "v_mov_b32_dpp v2, v1 row_shr:1" ; DPP reads or keeps
path loop, 7, "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0", "v_accvgpr_read_b32 v4, a3" ; result is used

; Nothing falls through a jump.
  v_mov_b32 v1, 0
  s_branch 1f
  v_mov_b32_dpp v2, v1 row_shr:1
1:
  s_endpgm
