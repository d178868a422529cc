; What gfx950 does otherwise than gfx942, and what both have that gfx90a lacks.

.amdgcn_target "amdgcn-amd-amdhsa--gfx950"
.include "common.s"

kernel instructions
try "v_cvt_f32_fp8 v8, v2", 0x7e ; v8=43e00000
try "v_cvt_f32_fp8 v8, v2", 0x7c ; v8=43c00000
try "v_cvt_f32_fp8 v8, v2", 0x7f ; v8=ffc00000
try "v_cvt_f32_fp8_sdwa v8, v2 src0_sel:BYTE_1", 0x8000 ; v8=80000000
try "v_cvt_f32_bf8 v8, v2", 0xfc ; v8=ff800000
try "v_cvt_f32_bf8 v8, v2", 0x7d ; v8=ffc00000
try "v_cvt_pk_f32_fp8 v[8:9], v2", 0xb801 ; v8=3b000000 v9=bf800000
try "v_cvt_pk_f32_bf8 v[8:9], v2", 0x7b01 ; v8=37800000 v9=47600000
try "v_cvt_pk_fp8_f32 v8, v2, v4", 0x43e00000, 0x80000001 ; v8=dddd807e
try "v_cvt_pk_fp8_f32 v8, v2, v4 op_sel:[0,0,1]", 0x43e00001, 0xff800000 ; v8=ff7fdddd
try "v_cvt_pk_bf8_f32 v8, v2, v4", 0x3f800000, 0xc7600001 ; v8=ddddfc3c
try "v_cvt_pk_bf8_f32 v8, v2, v4", 0x7fc00000, 0x7f800000 ; v8=dddd7c7f
try "v_cvt_pk_bf16_f32 v8, v2, v4", 0x3f808000, 0x3f818000 ; v8=3f823f80
try "v_cvt_pk_bf16_f32 v8, v2, -v4", 0x3f808001, 0x7f7fffff ; v8=ff803f81
try "v_cvt_pk_bf16_f32 v8, v2, v4", 0x7f800001, 0x18000 ; v8=27fc0
try "v_cvt_pk_bf16_f32 v8, v2, v15", 0xffffffff, then="v_and_b32 v8, 0xffff, v8" ; v8=ffff
try "v_cvt_pk_f16_f32 v8, v2, v4", 0x3f803000, 0x477ff000 ; v8=7c003c02
try "v_cvt_f32_bf16 v8, v2", 0x12343f81 ; v8=3f810000
try "v_cvt_f32_bf16_sdwa v8, -v2 src0_sel:WORD_1", 0x12343f81 ; v8=92340000
try "v_bitop3_b32 v8, v2, v4, v6 bitop3:0x6d", 0xf0f0f0f0, 0xcccccccc, 0xaaaaaaaa ; v8=6d6d6d6d
try "v_bitop3_b32 v8, v2, v4, v6 bitop3:0x92", 0xf0f0f0f0, 0xcccccccc, 0xaaaaaaaa ; v8=92929292
try "v_bitop3_b32 v8, v2, v4, v6 bitop3:8", 0xf0, 0xcc, 0xaa ; v8=8
try "v_bitop3_b32 v8, v2, v15, v6 bitop3:0xca", 0, 0, 0xaa ; v8=aa
try "v_bitop3_b16 v8, v2, v4, v6 bitop3:0x47", 0xf0f0, 0xcccc, 0xaaaa ; v8=dddd4747
try "v_bitop3_b16 v8, v2, v4, v6 bitop3:0x47 op_sel:[1,0,0,1]", 0xf0f00000, 0xcccc, 0xaaaa ; v8=4747dddd
try "v_ashr_pk_i8_i32 v8, v2, v4, v6", -10, 1000, 34 ; v8=dddd7ffd
try "v_ashr_pk_i8_i32 v8, v2, v4, v6 op_sel:[0,0,0,1]", -1000, 5, 0 ; v8=0580dddd
try "v_ashr_pk_u8_i32 v8, v2, v4, v6", -10, 1000, 2 ; v8=ddddfa00
try "v_ashr_pk_u8_i32 v8, v2, v4, v6", 256, 1, 0 ; v8=dddd01ff
try "v_maximum3_f32 v8, v2, v4, v6", 0x3f800000, 0x40400000, 0x40000000 ; v8=40400000
try "v_maximum3_f32 v8, v2, v4, v6", 0x3f800000, 0x7fc00001, 0x40000000 ; v8=7fc00001
try "v_maximum3_f32 v8, v2, v4, v2", 0x80000000, 0 ; v8=0
try "v_minimum3_f32 v8, v2, v4, v2", 0, 0x80000000 ; v8=80000000
try "v_minimum3_f32 v8, v2, v4, v6", 0, 0, 0x7f800001 ; v8=7fc00001
try "v_pk_maximum3_f16 v8, v2, v4, v6", 0x3c003c00, 0x7e004000, 0x40004200 ; v8=7e004200
try "v_pk_minimum3_f16 v8, v2, v4, v6", 0x3c003c00, 0x7e004000, 0x40004200 ; v8=7e003c00
try "v_mov_b32 v8, v0", then="v_add_u32 v9, 0x100, v0", and="v_permlane16_swap_b32 v8, v9" ; v8=0 v9=10 v8[17]=101 v9[17]=111 v9[47]=3f v8[63]=12f
try "v_mov_b32 v8, v0", then="v_add_u32 v9, 0x100, v0", and="v_permlane32_swap_b32 v8, v9" ; v8[17]=11 v9[17]=31 v8[63]=11f v9[63]=13f
try "ds_write_b32 v2, v4", 163836, 7, then="ds_read_b32 v8, v2" ; v8=7
try "v_mov_b64 v[8:9], 1", then="v_lshl_add_u64 v[8:9], v[8:9], 2, -1" ; v8=3 v9=0
try "v_lshlrev_b32 v2, 2, v0", then="ds_bpermute_b32 v8, v2, v0 offset:128" ; v8=20 v8[63]=1f
s_endpgm

kernel products
begin_products
product "v_mfma_f32_16x16x32_f16 a[0:3], v[4:7], v[8:11], a[0:3]"
product "v_mfma_f32_32x32x16_f16 a[0:15], v[4:7], v[8:11], a[0:15]"
product "v_mfma_f32_16x16x32_bf16 a[0:3], v[4:7], v[8:11], a[0:3]"
product "v_mfma_f32_32x32x16_bf16 a[0:15], v[4:7], v[8:11], a[0:15]"
product "v_mfma_i32_16x16x64_i8 a[0:3], v[4:7], v[8:11], a[0:3]"
product "v_mfma_i32_32x32x32_i8 a[0:15], v[4:7], v[8:11], a[0:15]"
product "v_mfma_f32_16x16x16_f16 a[0:3], v[4:5], v[8:9], a[0:3]"
product "v_mfma_f32_32x32x8_bf16 a[0:15], v[4:5], v[8:9], a[0:15]"
product "v_mfma_i32_16x16x32_i8 a[0:3], v[4:5], v[8:9], a[0:3]"
product "v_mfma_f32_16x16x32_fp8_fp8 a[0:3], v[4:5], v[8:9], a[0:3]"
product "v_mfma_f32_16x16x32_fp8_bf8 a[0:3], v[4:5], v[8:9], a[0:3]"
product "v_mfma_f32_16x16x32_bf8_bf8 a[0:3], v[4:5], v[8:9], a[0:3]"
product "v_mfma_f32_32x32x16_bf8_fp8 a[0:15], v[4:5], v[8:9], a[0:15]"
end_products

; The kernel's number chooses a case, which runs with M0 at 0x10000 and 7 in each work-item's four
; dwords there. s[12:15] describes 512 bytes of input. v1 is 16 times the work-item, v2 is M0 plus
; that, and v3 is 16 times 63 less the lane. v[8:11] is stored.
.macro case name, steps:vararg
  s_cmp_eq_u32 s8, cases_so_far
  s_cbranch_scc0 1f
  .irp step, \steps
    \step
  .endr
  s_branch .Lreport
1:
  .set cases_so_far, cases_so_far + 1
.endm

.macro read_back
  s_mov_b64 exec, -1
  s_waitcnt vmcnt(0)
  ds_read_b128 v[8:11], v2
.endm

; The second wave skips the instruction.
.macro first_wave instruction:vararg
  s_cmp_eq_u32 s9, 0
  s_cbranch_scc0 2f
  \instruction
2:
.endm

.macro fill
  first_wave buffer_load_dwordx4 v1, s[12:15], 0 offen lds
.endm

; A lane's address is its number times the stride.
.macro strided stride
  v_mul_u32_u24 v4, \stride, v0
.endm

kernel special
.set cases_so_far, 0
s_mov_b64 s[12:13], s[6:7]
s_mov_b32 s14, 512
s_mov_b32 s15, 0x20000
s_mov_b32 m0, 0x10000
v_readfirstlane_b32 s9, v0
v_lshlrev_b32 v1, 4, v0
v_add_u32 v2, m0, v1
v_sub_u32 v3, 63 * 16, v1
.irp register, v8, v9, v10, v11
v_mov_b32 \register, 7
.endr
ds_write_b128 v2, v[8:11]
s_waitcnt lgkmcnt(0)
s_barrier
case masked_swap, "s_mov_b64 exec, -2", "v_permlane16_swap_b32 v0, v1"
case buffer_4, "buffer_load_dword v3, s[12:15], 0 offen sc0 nt sc1 lds", read_back
case buffer_12, "buffer_load_dwordx3 v3, s[12:15], 0 offen lds", read_back
case buffer_16, "buffer_load_dwordx4 v3, s[12:15], 0 offen lds", read_back
case global_4, "global_load_lds_dword v3, s[6:7] nt", read_back
case global_12, "global_load_lds_dwordx3 v3, s[6:7]", read_back
case global_16, "v_mov_b32 v5, 0", "v_mov_b32 v4, v3", "v_lshl_add_u64 v[4:5], v[4:5], 0, s[6:7]", "global_load_lds_dwordx4 v[4:5], off", read_back
case buffer_offsets, "buffer_load_dword off, s[12:15], 32 offset:8 lds", read_back
case global_offset, "global_load_lds_dword v1, s[6:7] offset:8", read_back
case masked, "s_mov_b64 exec, 10", "global_load_lds_dwordx4 v1, s[6:7]", read_back
case unaligned, "s_mov_b32 m0, 2", fill
case outside, "s_mov_b32 m0, 160 * 1024 - 1008", fill
case unwaited, fill, "s_waitcnt lgkmcnt(0)", "ds_read_b32 v8, v2"
case overwritten, fill, "ds_write_b32 v2, v8 offset:4"
case older, fill, "global_load_lds_dword v1, s[6:7] offset:1024", "s_waitcnt vmcnt(1)", "ds_read_b128 v[8:11], v2"
case newer, "global_load_dword v4, v1, s[6:7]", fill, "s_waitcnt vmcnt(1)", "ds_read_b128 v[8:11], v2"
case shared, fill, s_barrier, "s_waitcnt vmcnt(0)", s_barrier, "v_xor_b32 v2, 1024, v2", read_back
case waited_late, fill, s_barrier, "v_xor_b32 v2, 1024, v2", read_back
case filled_early, "v_xor_b32 v2, 1024, v2", read_back, "s_waitcnt lgkmcnt(0)", fill
case columns_16, fill, "s_waitcnt vmcnt(0)", "strided 8", "v_xor_b32 v4, 0x10008, v4", "ds_read_b64_tr_b16 v[8:9], v4"
case columns_8, fill, "s_waitcnt vmcnt(0)", "strided 8", "v_add_u32 v4, 0xff00, v4", "ds_read_b64_tr_b8 v[8:9], v4 offset:256"
case masked_columns, "s_mov_b64 exec, -2", "ds_read_b64_tr_b16 a[0:1], v2"
case unaligned_columns, "ds_read_b64_tr_b16 v[8:9], v2 offset:4"
case banks_read_4, "strided 128", "ds_read_b32 v12, v4"
case banks_read_8, "strided 128", "ds_read_b64 v[12:13], v4"
case banks_columns, "strided 128", "ds_read_b64_tr_b16 v[12:13], v4"
case banks_write_8, "strided 128", "ds_write_b64 v4, v[8:9]"
case banks_read_16, "strided 16", "ds_read_b128 v[12:15], v4"
case banks_quads, "v_and_b32 v4, 12, v0", "v_lshlrev_b32 v4, 6, v4", "ds_read_b128 v[12:15], v4"
.Lreport:
s_waitcnt vmcnt(0) lgkmcnt(0)
global_store_dwordx4 v1, v[8:11], s[4:5]
s_endpgm

kernel waits
pair 2, "v_cmp_eq_u32 vcc, v0, v1", "v_cndmask_b32 v2, v0, v1, vcc" ; a VALU reads an SGPR
pair 1, "s_mov_b32 m0, 0", "s_ttracedata" ; reads the M0
pair 1, "s_mov_b32 m0, 0", "buffer_load_dwordx4 v0, s[4:7], 0 offen lds" ; reads the M0
pair 1, "s_add_u32 m0, s0, s1", "global_load_lds_dword v0, s[4:5]" ; reads the M0
pair 0, "s_mov_b32 m0, 0", "buffer_load_dword v1, v0, s[4:7], 0 offen"
pair 2, "v_mov_b32 v1, 0", "v_permlane16_swap_b32 v1, v2" ; rows are swapped
pair 2, "v_mov_b32 v2, 0", "v_permlane32_swap_b32 v1, v2" ; rows are swapped
pair 4, "v_cmpx_eq_u32 vcc, v0, v1", "v_permlane32_swap_b32 v1, v2" ; a lane move or an MFMA runs under
pair 1, "v_bitop3_b16 v1, v0, v0, v0 bitop3:1 op_sel:[0,0,0,1]", "v_mov_b32 v2, v1" ; written in part
pair 0, "v_bitop3_b16 v1, v0, v0, v0 bitop3:1", "v_mov_b32 v2, v1"
pair 0, "v_cvt_pk_bf16_f32 v1, v0, v0", "v_mov_b32 v2, v1"
pair 2, "v_mov_b32 v7, 0", "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], 0" ; an MFMA reads a VGPR
pair 8, "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], 0", "v_accvgpr_read_b32 v4, a3" ; result is used
pair 8, "v_mfma_i32_16x16x64_i8 a[0:3], v[0:3], v[4:7], 0", "v_accvgpr_read_b32 v4, a3" ; result is used
pair 12, "v_mfma_f32_32x32x16_bf16 a[0:15], v[0:3], v[4:7], 0", "v_accvgpr_read_b32 v4, a15" ; result is used
pair 6, "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], 0", "v_mfma_f32_16x16x32_f16 a[4:7], v[0:3], v[4:7], a[2:5]" ; overlaps
pair 10, "v_mfma_f32_32x32x16_f16 a[0:15], v[0:3], v[4:7], 0", "v_mfma_f32_16x16x32_f16 a[4:7], v[0:3], v[4:7], a[4:7]" ; overlaps
pair 6, "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], 0", "v_mfma_f32_16x16x16_f16 a[0:3], v[0:1], v[2:3], a[0:3]" ; another kind of MFMA
pair 1, "buffer_store_dwordx4 v[2:5], v0, s[4:7], s9 offen", "v_pk_mul_f32 v[2:3], v[0:1], v[0:1]" ; store of over 8 bytes
pair 3, "v_mfma_f32_16x16x32_f16 a[0:3], v[0:3], v[4:7], a[4:7]", "v_accvgpr_write_b32 a4, 0" ; C is overwritten
