; One instruction a line: `try "INSTRUCTION", A, B, C`, then the registers expected afterwards, in
; hexadecimal. A vector register is read in lane 0, unless a lane follows in brackets.
;
; Before each, the 64-bit inputs are in v[2:3], v[4:5] and v[6:7], and in s[12:13], s[14:15] and
; s[16:17]. v0 is the lane. v8, v9, s20 and s21 hold 0xdddddddd, SCC is set, and so is VCC in the
; even lanes. Byte i of the input and of LDS is i, and s[24:27] describes the first 64 of the input.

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

.macro address low, high, label
  s_getpc_b64 s[\low:\high]
  s_add_u32 s\low, s\low, \label@rel32@lo + 4
  s_addc_u32 s\high, s\high, \label@rel32@hi + 12
.endm

.macro begin
  address 32, 33, prepare
  address 34, 35, record
  s_mov_b64 s[24:25], s[6:7]
  s_mov_b32 s26, 64
  s_mov_b32 s27, 0x20000
  v_lshlrev_b32 v16, 2, v0
  v_perm_b32 v17, v16, v16, 0
  v_add_u32 v17, 0x03020100, v17
.endm

.text
.type prepare, @function
prepare:
  v_mov_b64 v[2:3], s[12:13]
  v_mov_b64 v[4:5], s[14:15]
  v_mov_b64 v[6:7], s[16:17]
  s_mov_b32 s20, 0xdddddddd
  s_mov_b32 s21, s20
  v_mov_b64 v[8:9], s[20:21]
  global_store_dword v16, v17, s[6:7]
  ds_write_b32 v16, v17
  s_mov_b32 vcc_lo, 0x55555555
  s_mov_b32 vcc_hi, vcc_lo
  s_cmp_eq_u32 0, 0
  s_setpc_b64 s[30:31]

; Each lane appends v8, v9, s20, s21, vcc_lo, vcc_hi, SCC and exec_lo to the output.
record:
  s_waitcnt vmcnt(0) lgkmcnt(0)
  s_mov_b32 s22, exec_lo
  s_mov_b64 exec, -1
  v_mov_b64 v[10:11], s[20:21]
  v_mov_b64 v[12:13], vcc
  v_mov_b32 v14, src_scc
  v_mov_b32 v15, s22
  v_lshlrev_b32 v1, 5, v0
  global_store_dwordx4 v1, v[8:11], s[4:5]
  global_store_dwordx4 v1, v[12:15], s[4:5] offset:16
  s_add_u32 s4, s4, 64 * 32
  s_addc_u32 s5, s5, 0
  s_setpc_b64 s[30:31]

kernel instructions
begin
.include "scalar.s"
.include "vector.s"
.include "memory.s"
s_endpgm

kernel flushing, denormals=0, ieee=0
begin
try "v_mul_f32 v8, v2, v4", 0x400000, 0x4b000000 ; v8=0
try "v_mul_f32 v8, v2, v4", 0x80800000, 0x3f000000 ; v8=80000000
try "v_add_f32 v8, v2, v4 mul:4", 0x3f800000, 0x3f800000 ; v8=41000000
try "v_add_f32 v8, v2, v4 div:2", 0x3f800000, 0x3f800000 ; v8=3f800000
try "v_max_f32 v8, v2, v4", 0x7f800001, 0x3f800000 ; v8=3f800000
try "v_cmp_class_f32 vcc, v2, v4", 1, 0x80 ; vcc_lo=ffffffff
try "v_mov_b32 v8, v2", 1 ; v8=1
s_endpgm
