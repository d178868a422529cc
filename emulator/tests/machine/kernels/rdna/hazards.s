; Never run. `pair FIRST, SECOND, RIGHT, WRONG ; RULE` plants the two with WRONG between them, which
; is a miss, and then with RIGHT. `free FIRST, SECOND` is a pair that no rule covers. A VALU has
; read s10, s11 and VCC, but not s12.

.macro spaced first, between, second
  v_cndmask_b32 v0, s10, v0, vcc_lo
  \first
  \between
  \second
  s_endpgm
.endm

.macro pair first, second, right, wrong="s_nop 7"
  spaced "\first", "\wrong", "\second"
  spaced "\first", "\right", "\second"
.endm

.macro free first, second
  spaced "\first", "", "\second"
.endm

.irp generation, 3, 4
  .macro pair\generation first, second, right, wrong="s_nop 7"
    .if is_rdna4 == \generation - 3
      pair "\first", "\second", "\right", "\wrong"
    .endif
  .endm
.endr

.macro times count, instruction
  .rept \count
    \instruction
  .endr
.endm

.macro other_exp
  v_exp_f32 v4, v5
.endm

.macro wmma d, a, c
  v_wmma_f32_16x16x16_f16 v[\d:\d + 7], v[\a:\a + (7 >> is_rdna4)], v[0:7 >> is_rdna4], v[\c:\c + 7]
.endm

.macro skipped instruction
  s_cbranch_scc0 1f
  \instruction
1:
.endm

kernel hazards
pair "wmma 8, 16, 8", "wmma 24, 12, 24", v_nop ; a WMMA's A or B
pair "wmma 8, 16, 8", "wmma 24, 8, 24", v_nop, "skipped v_nop" ; a WMMA's A or B
free "wmma 8, 16, 8", "wmma 8, 16, 8"
pair "v_cmpx_eq_u32 v1, v2", "v_permlanex16_b32 v1, v2, 0, 0", "v_mov_b32 v2, v2", v_nop ; v_permlane
pair3 "v_rcp_f32 v1, v2", "v_add_f32 v3, v1, v1", "s_waitcnt_depctr depctr_va_vdst(0)" ; transcendental
pair3 "v_exp_f32 v1, v2", "v_log_f32 v3, v1", "times 6, v_nop", "times 5, v_nop" ; transcendental
pair3 "v_exp_f32 v1, v2", "v_mov_b32 v3, v1", "times 2, other_exp", other_exp ; transcendental
pair3 "v_sqrt_f32 v1, v2", "v_readfirstlane_b32 s12, v1", "ds_load_b32 v4, v5" ; transcendental
free "v_rcp_f32 v1, v2", "global_store_b32 v2, v1, s[4:5]"
pair4 "s_mov_b32 s11, 0", "v_mov_b32 v1, s11", "s_wait_alu depctr_sa_sdst(0)", "s_wait_alu depctr_va_sdst(0)" ; sa_sdst
pair4 "s_mov_b32 s10, 0", "s_mov_b32 s12, s10", "s_load_b32 s13, s[4:5], 0", "global_load_b32 v1, v2, s[4:5]" ; sa_sdst
pair4 "s_mov_b32 vcc_lo, 0", "s_cbranch_vccz 0", "s_wait_alu depctr_sa_sdst(0)" ; sa_sdst
pair4 "v_cmp_eq_u32 s10, v1, v2", "v_mov_b32 v1, s10", "s_wait_alu depctr_va_sdst(0)" ; va_sdst
pair4 "v_readfirstlane_b32 s10, v1", "v_mov_b32 v1, s10", "s_mov_b32 s12, s10" ; va_sdst
pair4 "v_cmp_eq_u32 vcc_lo, v1, v2", "v_cndmask_b32 v1, v2, v3, vcc_lo", "s_wait_alu depctr_va_vcc(0)" ; va_vcc
free "s_mov_b32 s12, 0", "v_mov_b32 v1, s12"
