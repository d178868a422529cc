try "s_add_u32 s20, s12, s14", 0xffffffff, 2 ; s20=1 scc=1 s21=dddddddd
try "s_sub_u32 s20, s12, s14", 5, 2 ; s20=3 scc=0
try "s_add_i32 s20, s12, s14", 0xffffffff, 2 ; s20=1 scc=0
try "s_sub_i32 s20, s12, s14", 0x80000000, 1 ; s20=7fffffff scc=1
try "s_addc_u32 s20, s12, s14", 5, 2 ; s20=8 scc=0
try "s_subb_u32 s20, s12, s14", 5, 5 ; s20=ffffffff scc=1
try "s_min_i32 s20, s12, s14", -1, 2 ; s20=ffffffff scc=1
try "s_min_u32 s20, s12, s14", -1, 2 ; s20=2 scc=0
try "s_max_i32 s20, s12, s14", -1, 2 ; s20=2 scc=0
try "s_max_u32 s20, s12, s14", -1, 2 ; s20=ffffffff scc=1
try "s_cselect_b64 s[20:21], -1, 0" ; s20=ffffffff s21=ffffffff
try "s_cmp_eq_u32 0, 1", 1, 2, then="s_cselect_b32 s20, s12, s14" ; s20=2
try "s_mul_i32 s20, s12, s14", -3, 5 ; s20=fffffff1 scc=1
try "s_mul_hi_u32 s20, s12, s14", -3, 5 ; s20=4
try "s_mul_hi_i32 s20, s12, s14", -3, 5 ; s20=ffffffff
try "s_absdiff_i32 s20, s12, s14", 2, 5 ; s20=3
try "s_lshl2_add_u32 s20, s12, s14", 0x40000001, 5 ; s20=9 scc=1
try "s_movk_i32 s20, 0x8001" ; s20=ffff8001
try "s_cmovk_i32 s20, 0x7" ; s20=7
try "s_addk_i32 s20, 0xffff" ; s20=dddddddc scc=0
try "s_mulk_i32 s20, 0x10" ; s20=ddddddd0
try "s_and_b32 s20, s12, s14", 0xc, 0x3 ; s20=0 scc=0
try "s_or_b64 s[20:21], s[12:13], s[14:15]", 0xc00000000, 0xa ; s20=a s21=c scc=1
try "s_xor_b32 s20, s12, s14", 0xc, 0xa ; s20=6
try "s_andn2_b32 s20, s12, s14", 0xc, 0xa ; s20=4
try "s_orn2_b32 s20, s12, s14", 0xc, 0xa ; s20=fffffffd
try "s_nand_b32 s20, s12, s14", -1, -1 ; s20=0 scc=0
try "s_nor_b32 s20, s12, s14", 0xc, 0xa ; s20=fffffff1
try "s_xnor_b32 s20, s12, s14", 0xc, 0xa ; s20=fffffff9
try "s_and_saveexec_b64 s[20:21], s[12:13]", 6, then="v_mov_b32 v8, 1" ; s20=ffffffff exec_lo=6 v8=dddddddd v8[1]=1
try "s_andn2_saveexec_b64 s[20:21], s[12:13]", 6 ; exec_lo=0 scc=0
try "s_andn1_saveexec_b64 s[20:21], s[12:13]", 6 ; exec_lo=fffffff9
try "s_lshl_b32 s20, s12, s14", 3, 33 ; s20=6
try "s_lshl_b64 s[20:21], s[12:13], s14", 3, 31 ; s20=80000000 s21=1
try "s_lshr_b32 s20, s12, s14", 0x80000000, 4 ; s20=8000000
try "s_ashr_i32 s20, s12, s14", 0x80000000, 4 ; s20=f8000000
try "s_ashr_i64 s[20:21], s[12:13], s14", 0x8000000000000000, 36 ; s20=f8000000 s21=ffffffff
try "s_bfm_b32 s20, s12, s14", 3, 4 ; s20=70
try "s_bfe_u32 s20, s12, 0x80004", 0x12f84 ; s20=f8
try "s_bfe_i32 s20, s12, 0x80004", 0x12f84 ; s20=fffffff8
try "s_bfe_i64 s[20:21], s[12:13], 0x200000", 0x180000000 ; s20=80000000 s21=ffffffff
try "s_pack_ll_b32_b16 s20, s12, s14", 0x11112222, 0x33334444 ; s20=44442222
try "s_pack_lh_b32_b16 s20, s12, s14", 0x11112222, 0x33334444 ; s20=33332222
try "s_pack_hh_b32_b16 s20, s12, s14", 0x11112222, 0x33334444 ; s20=33331111
try "s_mov_b64 s[20:21], 0x80000000" ; s20=80000000 s21=0
try "s_mov_b64 s[20:21], 1.0" ; s20=0 s21=3ff00000
try "s_mov_b32 s20, 0.15915494" ; s20=3e22f983
try "s_not_b32 s20, -1" ; s20=0 scc=0
try "s_brev_b32 s20, 3" ; s20=c0000000
try "s_bcnt1_i32_b64 s20, s[12:13]", 0x700000001 ; s20=4 s21=dddddddd
try "s_ff1_i32_b64 s20, s[12:13]", 0x600000000 ; s20=21
try "s_ff1_i32_b32 s20, 0" ; s20=ffffffff
try "s_flbit_i32_b32 s20, 1" ; s20=1f
try "s_flbit_i32 s20, s12", 0xffff0000 ; s20=10
try "s_sext_i32_i8 s20, s12", 0x180 ; s20=ffffff80
try "s_bitset0_b32 s20, 0" ; s20=dddddddc
try "s_bitset1_b64 s[20:21], 33" ; s21=dddddddf
try "s_abs_i32 s20, -5" ; s20=5
try "s_cmp_gt_i32 s12, s14", -1, 1 ; scc=0
try "s_cmp_le_u32 s12, s14", -1, 1 ; scc=0
try "s_cmp_ge_u32 s12, s14", 1, 1 ; scc=1
try "s_cmpk_lt_i32 s12, 0xffff", 0 ; scc=0
try "s_cmpk_lt_u32 s12, 0xffff", 0xfffe ; scc=1
try "s_cmp_eq_u64 s[12:13], 0", 0x100000000 ; scc=0
try "s_bitcmp1_b32 s12, 1", 5 ; scc=0
try "s_cbranch_scc1 1", then="s_mov_b32 s20, 1" ; s20=dddddddd
try "s_cbranch_scc0 1", then="s_mov_b32 s20, 1" ; s20=1
try "s_cbranch_vccnz 1", then="s_mov_b32 s20, 1" ; s20=dddddddd
try "s_cbranch_vccz 1", then="s_mov_b32 s20, 1" ; s20=1
try "s_cbranch_execnz 1", then="s_mov_b32 s20, 1" ; s20=dddddddd
try "s_cbranch_execz 1", then="s_mov_b32 s20, 1" ; s20=1
