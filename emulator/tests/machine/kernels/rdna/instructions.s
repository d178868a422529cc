; One instruction a line, as in ../instructions.s, with the same registers before and after. VCC's
; upper half holds 0xdddddddd.

.macro try first, a=0, b=0, c=0, then="", and=""
  s_mov_b32 s12, \a & 0xffffffff
  s_mov_b32 s13, (\a >> 32) & 0xffffffff
  s_mov_b32 s14, \b & 0xffffffff
  s_mov_b32 s15, (\b >> 32) & 0xffffffff
  s_mov_b32 s16, \c & 0xffffffff
  s_mov_b32 s17, (\c >> 32) & 0xffffffff
  s_swappc_b64 s[30:31], s[32:33]
  \first
  \then
  \and
  s_swappc_b64 s[30:31], s[34:35]
.endm

.irp generation, 3, 4
  .macro try\generation first, a=0, b=0, c=0, then="", and=""
    .if is_rdna4 == \generation - 3
      try "\first", \a, \b, \c, "\then", "\and"
    .endif
  .endm
.endr

; LLVM extends bit 47 of RDNA 4's program counter.
.macro address low, high, label
  s_getpc_b64 s[\low:\high]
  s_add_u32 s\low, s\low, \label@rel32@lo + 4
  s_addc_u32 s\high, s\high, \label@rel32@hi + 12
  .if is_rdna4
    s_sext_i32_i16 s\high, s\high
  .endif
.endm

.macro begin
  address 32, 33, prepare
  address 34, 35, record
  s_mov_b64 s[24:25], s[6:7]
  s_mov_b32 s26, 64
  s_mov_b32 s27, 0x31004000
  v_lshlrev_b32 v16, 2, v0
  v_perm_b32 v17, v16, v16, 0
  v_add_nc_u32 v17, 0x03020100, v17
  v_or_b32 v18, 0x80808080, v17
.endm

; A WMMA in which every element of C is v6, and every register of A is v2 and of B is v4. v8 and v9
; take D's first two registers.
.macro uniform name, registers, modifiers:vararg
  .irp at, 0, 1, 2, 3, 4, 5, 6, 7
    v_dual_mov_b32 v[20 + \at], v2 :: v_dual_mov_b32 v[29 + \at], v4
  .endr
  .irp at, 0, 1, 2, 3, 4, 5, 6, 7
    v_mov_b32 v[8 + \at], v6
  .endr
  .set last, (\registers >> is_rdna4) - 1
  v_wmma_\name v[8:15], v[20:20 + last], v[29:29 + last], v[8:15] \modifiers
.endm

.text
.type prepare, @function
prepare:
  v_dual_mov_b32 v2, s12 :: v_dual_mov_b32 v3, s13
  v_dual_mov_b32 v4, s14 :: v_dual_mov_b32 v5, s15
  v_dual_mov_b32 v6, s16 :: v_dual_mov_b32 v7, s17
  s_mov_b32 s20, 0xdddddddd
  s_mov_b32 s21, s20
  v_dual_mov_b32 v8, s20 :: v_dual_mov_b32 v9, s20
  global_store_b32 v16, v17, s[6:7]
  global_store_b32 v16, v18, s[6:7] offset:128
  ds_store_2addr_b32 v16, v17, v18 offset1:32
  s_mov_b32 vcc_lo, 0x55555555
  s_mov_b32 vcc_hi, s20
  s_cmp_eq_u32 0, 0
  s_setpc_b64 s[30:31]

record:
  wait_loads 0
  wait_lds 0
  wait_scalars 0
  s_mov_b32 s22, exec_lo
  s_mov_b32 exec_lo, -1
  v_dual_mov_b32 v10, s20 :: v_dual_mov_b32 v11, s21
  v_dual_mov_b32 v12, vcc_lo :: v_dual_mov_b32 v13, vcc_hi
  v_mov_b32 v14, src_scc
  v_mov_b32 v15, s22
  v_lshlrev_b32 v1, 5, v0
  global_store_b128 v1, v[8:11], s[4:5]
  global_store_b128 v1, v[12:15], s[4:5] offset:16
  s_add_u32 s4, s4, 32 * 32
  s_addc_u32 s5, s5, 0
  s_setpc_b64 s[30:31]

kernel instructions
begin
.include "cases.s"
s_sendmsg sendmsg(MSG_DEALLOC_VGPRS)
s_endpgm

kernel flushing, denormals=0
begin
try "v_mul_f32 v8, v2, v4", 0x400000, 0x4b000000 ; v8=0
try4 "s_mul_f32 s20, s12, s14", 0x400000, 0x4b000000 ; s20=0
try4 "s_mul_f32 s20, s12, s14", 0x80800000, 0x3f000000 ; s20=80000000
s_endpgm
