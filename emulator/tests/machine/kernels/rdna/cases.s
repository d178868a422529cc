; Scalars, masks of one register, and the null register
try "s_and_saveexec_b32 s20, s12", 0x1000000ff ; s20=ffffffff s21=dddddddd exec_lo=ff scc=1
try "s_and_not1_saveexec_b32 s20, s12", 0xff ; exec_lo=0 scc=0
try "s_and_not0_saveexec_b32 s20, s12", 0xff ; exec_lo=ffffff00
try "s_mov_b64 exec, s[12:13]", 0xff00000000, then="s_cbranch_execz 1", and="s_mov_b32 s20, 0" ; s20=dddddddd
try "s_mov_b32 vcc_lo, 0", then="s_cbranch_vccz 1", and="s_mov_b32 s20, 0" ; s20=dddddddd
try "s_or_not1_b32 s20, s12, s14", 1, 0xffffff0f ; s20=f1
try "s_addc_u32 s20, s12, 0x100", 1 ; s20=102 scc=0
try "s_clz_i32_u32 s20, s12", 0x100, then="s_ctz_i32_b32 s21, s12" ; s20=17 s21=8
try "s_pack_hl_b32_b16 s20, s12, s14", 0x11112222, 0x33334444 ; s20=44441111
try "s_mov_b64 null, -1", then="s_mov_b64 s[20:21], null" ; s20=0 s21=0
try "s_mov_b32 m0, 5", then="s_mov_b32 s105, m0", and="s_mov_b32 s20, s105" ; s20=5
try3 "s_cmpk_gt_u32 s12, 0x8000", 0x7fff ; scc=0
try4 "s_add_nc_u64 s[20:21], s[12:13], 0x80000000", 0x180000001 ; s20=1 s21=2 scc=1
try4 "s_sub_nc_u64 s[20:21], s[12:13], 1", 0x100000000 ; s20=ffffffff s21=0
try4 "s_mul_u64 s[20:21], s[12:13], s[14:15]", 0x100000002, 0x300000004 ; s20=8 s21=a
try4 "s_add_f32 s20, s12, 1.0", 0x40000000 ; s20=40400000 scc=1
try4 "s_mov_b32 s20, 1.0", 0x40000000, 0x40400000, then="s_fmac_f32 s20, s12, s14" ; s20=40e00000
try4 "s_fmamk_f32 s20, s12, 0x40400000, s14", 0x40000000, 0x3f800000 ; s20=40e00000
try4 "s_fmaak_f32 s20, s12, s14, 0x40400000", 0x40000000, 0x3f800000 ; s20=40a00000
try4 "s_mul_f16 s20, s12, 2.0", 0x12344200 ; s20=4600
try4 "s_cvt_hi_f32_f16 s20, s12", 0x40003c00, then="s_cvt_f16_f32 s21, s20" ; s20=40000000 s21=4000
try4 "s_cvt_f32_u32 s20, s12", 3, then="s_cvt_i32_f32 s21, -2.0" ; s20=40400000 s21=fffffffe
try4 "s_cmp_lt_f32 s12, s14", 0x7fc00000, 0 ; scc=0
try4 "s_cmp_nge_f32 s12, s14", 0x7fc00000, 0 ; scc=1
try4 "s_cmp_gt_f16 s12, s14", 0x3c00, 0x4000 ; scc=0
try4 "s_maximum_f32 s20, s12, s14", 0x7fc00001, 0, then="s_max_num_f32 s21, s12, s14" ; s20=7fc00001 s21=0
try4 "s_mov_b32 exec_lo, 0", 0x40800000, then="v_s_rcp_f32 s20, -s12" ; s20=be800000
try4 "v_s_sqrt_f16 s20, s12", 0x12344400 ; s20=4000

; Vectors
try "v_fma_f32 v8, 0x40400000, v2, s14", 0x40000000, 0x3f800000 ; v8=40e00000 v8[31]=40e00000
try "v_cmp_gt_u32 s21, 3, v0" ; s20=dddddddd s21=7
try "v_cmp_gt_u32 vcc_lo, 3, v0" ; vcc_lo=7 vcc_hi=dddddddd
try "v_cmpx_gt_u32 3, v0" ; exec_lo=7 vcc_lo=55555555
try "v_cmpx_lt_u32_e64 v0, s12", 2 ; exec_lo=3
try "v_cndmask_b32 v8, 1, 2, s13", 0x200000000 ; v8=1 v8[1]=2
try "v_add_co_u32 v8, s21, v0, -2", then="v_add_co_ci_u32 v9, null, 0, 0, s21" ; s21=fffffffc v9[1]=0 v9[2]=1
try "v_mad_u64_u32 v[8:9], null, v2, 0x10001, v[3:4]", 0x100010000, 2 ; v8=10001 v9=3
try "v_cvt_f32_ubyte2 v8, v2", 0x01020304 ; v8=40000000
try "v_xor3_b32 v8, v2, v4, 1", 6, 3 ; v8=4
try "v_minmax_i32 v8, v2, v4, -1", 5, -7, then="v_maxmin_u32 v9, v2, v4, 9" ; v8=ffffffff v9=9
try "v_mbcnt_lo_u32_b32 v8, -1, 0", then="v_mbcnt_hi_u32_b32 v8, -1, v8" ; v8[31]=1f
try "v_pk_add_f16 v8, 0x40003c00, v2", 0x3c003c00 ; v8=42004000
try "v_fma_mixhi_f16 v8, v2, 0x4200, v4 op_sel_hi:[1,1,0]", 0x4000, 0x3f800000 ; v8=4700dddd
try "v_dot4_i32_iu8 v8, v2, v4, 1 neg_lo:[1,0,0]", 0x02ff, 0x03ff ; v8=ffffff08
try "s_mov_b32 m0, 2", 1, 2, then="v_movrels_b32 v8, v2", and="v_movreld_b32 v7, 5" ; v8=2 v9=5
try3 "v_max_f32 v8, v2, v4", 0x7f800001, 0x3f800000 ; v8=7fc00001
try3 "v_maxmin_f32 v8, v2, v4, 2.0", 0x40400000, 0, then="v_minmax_f32 v9, v2, v4, 1.0" ; v8=40000000 v9=3f800000
try4 "v_max_num_f32 v8, v2, v4", 0x7f800001, 0x3f800000 ; v8=3f800000
try4 "v_minimum_f32 v8, v2, v4", 0x3f800000, 0x7fc00002, then="v_minimum_f32 v9, 0, -|v3|" ; v8=7fc00002 v9=80000000
try4 "v_maximum3_f32 v8, v2, v4, v6", 0x7fc00001, 0x7f800002, 0 ; v8=7fc00002
try4 "v_med3_num_f32 v8, v2, v4, v6", 0x7f800001, 0x40000000, 0x3f800000 ; v8=3f800000
try4 "v_pk_maximum_f16 v8, v2, v4", 0x7e003c00, 0x3c004000 ; v8=7e004000
try4 "v_cvt_pk_fp8_f32 v8, v2, v4 op_sel:[0,0,1]", 0x43e00000, 0x80000001 ; v8=807edddd
try4 "v_cvt_pk_fp8_f32 v8, v2, v4", 0xc3f00000, 0x7f800000 ; v8=dddd7fff
try4 "v_cvt_pk_bf8_f32 v8, v2, v4", 0x3f800000, 0xc7800000 ; v8=ddddfc3c
try4 "v_cvt_f32_fp8 v8, v2 byte_sel:1", 0x00403800, then="v_cvt_f32_fp8 v9, v2 byte_sel:2" ; v8=3f800000 v9=40000000
try4 "v_cvt_pk_f32_bf8_e64 v[8:9], v2 op_sel:[1,0]", 0x7c3c0000 ; v8=3f800000 v9=7f800000

; Halves of registers
try3 "v_add_f16 v8.h, v2.h, v4.l", 0x40000000, 0x3c00 ; v8=4200dddd
try3 "v_add_f16_e64 v8.l, -v2.h, s14", 0x40000000, 0x3c00 ; v8=ddddbc00
try3 "v_mov_b16 v8.h, 0x3c00", 0x4000, 0x4200, then="v_fmac_f16 v8.h, v2.l, v4.l" ; v8=4700dddd
try3 "v_mov_b16 v8.h, 0x3c00", 0x4000, 0x4200, then="v_fmac_f16_e64 v8.h, v2.l, -v4.l" ; v8=c500dddd
try3 "v_cvt_f32_f16 v8, v2.h", 0x40003c00, then="v_cvt_f16_f32 v9.h, v8" ; v8=40000000 v9=4000dddd
try3 "v_cndmask_b16 v8.h, v2.l, -v2.h, vcc_lo", 0x11112222 ; v8=9111dddd v8[1]=2222dddd
try3 "v_cmp_class_f16 vcc_lo, v2.h, v4.h", 0x7c000000, 0x02000000 ; vcc_lo=ffffffff
try3 "v_and_b16 v8.l, 0xff, v2.h", 0x12345678, then="v_cvt_i32_i16 v9, v9.h" ; v8=dddd0034 v9=ffffdddd
try3 "v_mov_b32 v8, v2", 0x11112222, then="v_swap_b16 v8.l, v9.h" ; v8=1111dddd v9=2222dddd
try3 "v_mov_b32 v8, v2", 0x11112222, then="v_swap_b16 v8.l, v8.h" ; v8=22221111
try4 "v_add_f16 v8, v2, v4", 0x4000, 0x3c00 ; v8=dddd4200
try4 "v_add_nc_u16 v8, v2, 1 op_sel:[1,0,1]", 0x12340000 ; v8=1235dddd

; Dual issue
try "v_dual_mul_f32 v8, v2, v4 :: v_dual_add_nc_u32 v9, 0x100, v3", 0x140000000, 0x40400000 ; v8=40c00000 v9=101
try "v_mov_b32 v8, 1", then="v_dual_mov_b32 v8, v9 :: v_dual_mov_b32 v9, v8" ; v8=dddddddd v9=1
try "v_mov_b32 v8, 1.0", 0x40000000, 0x40400000, then="v_dual_fmac_f32 v8, v2, v4 :: v_dual_cndmask_b32 v9, v8, v3" ; v8=40e00000 v9=0 v9[1]=3f800000
try "v_dual_fmaak_f32 v8, v2, v4, 0x40400000 :: v_dual_lshlrev_b32 v9, 4, v3", 0x140000000, 0x3f800000 ; v8=40a00000 v9=10

; Across lanes
try "v_mov_b32 v8, v0 row_share:3" ; v8=3 v8[31]=13
try "v_add_nc_u32 v8, v0, v0 row_xmask:5" ; v8=5 v8[17]=25
try "v_add3_u32_e64_dpp v8, v0, v2, 1 row_mirror", 0x100 ; v8=110 v8[16]=120
try "v_mov_b32 v8, v0 row_shr:1 row_mask:2 bound_ctrl:1" ; v8[1]=dddddddd v8[16]=0 v8[17]=10
try "s_mov_b32 exec_lo, 1", then="v_mov_b32 v8, v0 row_shl:1", and="v_mov_b32 v9, v0 row_shl:1 fi:1" ; v8=dddddddd v9=1
try "v_cmp_lt_u32 vcc_lo, v0, v0 row_half_mirror" ; vcc_lo=f0f0f0f0
try "v_mov_b32 v8, v0 dpp8:[7,0,1,2,3,4,5,6]" ; v8=7 v8[25]=18
try "s_mov_b32 exec_lo, 1", then="v_mov_b32 v8, v0 dpp8:[7,0,1,2,3,4,5,6]", and="v_mov_b32 v9, v0 dpp8:[7,0,1,2,3,4,5,6] fi:1" ; v8=0 v9=7
try "v_permlanex16_b32 v8, v0, s12, 0xfedcba98", 0x76543210 ; v8=10 v8[9]=19 v8[31]=f
try "v_permlane16_b32 v8, v0, s12, s13", 0x3000000000000052 ; v8=2 v8[17]=15 v8[31]=13
try "s_mov_b32 exec_lo, 1", then="v_permlanex16_b32 v8, v0, 1, 0", and="v_permlanex16_b32 v9, v0, 1, 0 op_sel:[1,0]" ; v8=dddddddd v9=11
try "s_mov_b32 exec_lo, 1", then="v_permlanex16_b32 v8, v0, 1, 0 op_sel:[0,1]" ; v8=0
try4 "v_permlanex16_var_b32 v8, v0, v16" ; v8[1]=14 v8[21]=4
try "v_readlane_b32 s20, v0, 37", then="v_writelane_b32 v8, 0x1234, 33" ; s20=5 v8[1]=1234
try "ds_bpermute_b32 v8, v16, v0 offset:8" ; v8=2 v8[31]=1
try "ds_swizzle_b32 v8, v0 offset:0x401f" ; v8=10 v8[17]=1

; Memory
try "s_load_b64 s[20:21], s[6:7], s12 offset:4", 4 ; s20=0b0a0908 s21=0f0e0d0c
try "s_buffer_load_b64 s[20:21], s[24:27], 0x3c" ; s20=3f3e3d3c s21=0
try4 "s_load_b96 s[20:22], s[6:7], 4" ; s20=07060504 s21=0b0a0908
try4 "s_load_i8 s20, s[6:7], 0x81", then="s_load_u16 s21, s[6:7], 0x82" ; s20=ffffff81 s21=8382
try "global_load_i8 v8, v2, s[6:7] offset:-1", 0x81 ; v8=ffffff80
try "global_load_u16 v8, v0, s[6:7] offset:128" ; v8[1]=8281
try "global_load_d16_hi_b16 v8, v0, s[6:7]", then="global_load_d16_i8 v9, v0, s[6:7] offset:128" ; v8[1]=0201dddd v9=ddddff80
try "global_load_d16_hi_u8 v8, v0, s[6:7] offset:128" ; v8=0080dddd
try "v_dual_mov_b32 v3, s6 :: v_dual_mov_b32 v4, s7", then="global_load_b96 v[7:9], v[3:4], off offset:3" ; v8=0a090807 v9=0e0d0c0b
try "global_store_d16_hi_b8 v16, v2, s[6:7] offset:1", 0x11223344, then="global_load_b32 v8, v16, s[6:7]" ; v8[1]=07062204
try "buffer_load_b32 v8, v16, s[24:27], null offen offset:4" ; v8=07060504 v8[14]=3f3e3d3c v8[15]=0
try "buffer_load_b128 v[6:9], off, s[24:27], null offset:52" ; v8=3f3e3d3c v9=0
try "buffer_load_d16_b16 v8, v16, s[24:27], s14 offen", 0, 2 ; v8=dddd0302 v8[16]=dddd0000
try "buffer_store_b16 v2, v16, s[24:27], null offen", 0x1122, then="global_load_b32 v8, v16, s[6:7]" ; v8[15]=3f3e1122 v8[16]=43424140
try "ds_load_b96 v[7:9], v2 offset:16" ; v8=17161514 v9[31]=1b1a1918
try "ds_load_u16_d16_hi v8, v16", then="ds_load_i8_d16 v9, v0 offset:128" ; v8[1]=0504dddd v9=ddddff80
try "ds_store_2addr_stride64_b32 v16, v2, v4 offset0:1 offset1:2", 1, 2, then="ds_load_2addr_b32 v[8:9], v6 offset0:64 offset1:128" ; v8=1 v9=2
try "ds_store_b16_d16_hi v16, v2", 0x11223344, then="ds_load_b32 v8, v16" ; v8[1]=07061122

; Dot products. The results are those that AMD recorded on a W7900 and an R9700.
try3 "v_dot2_f32_f16 v8, v2, v4, v6", 0x48004200, 0x44004800, 0xbf800000 ; v8=425c0001
try3 "v_dot2_f32_f16 v8, v2, v4, v6", 0x4800c800, 0x48004800, 0x3f800000 ; v8=3f7fffc0
try3 "v_dot2_f32_f16 v8, v2, v4, v6", 0x3c003c00, 0x3c000000, 0x80000000 ; v8=3f800001
try3 "v_dot2_f32_f16 v8, v2, v4, v6", 0x00000001, 0x3c008001, 0 ; v8=a7880000
try3 "v_dot2_f32_f16 v8, v2, v4, v6", 0xcd6c4d6c, 0x78af78af, 0 ; v8=bd000000
try3 "v_dot2_f32_f16 v8, v2, v4, v6", 0x058ef3f3, 0x2b241c4a, 0xb8eed486 ; v8=c2886106
try3 "v_dot2_f32_bf16 v8, v2, v4, v6", 0xc395629b, 0xd9633359, 0xdc60025c ; v8=5d504185
try3 "v_dot2_f32_bf16 v8, v2, v4, v6", 0x00800000, 0x3f808000, 1 ; v8=0
try3 "v_dot2_f32_bf16 v8, v2, v4, v6", 0x00000001, 0x3f804980, 0 ; v8=0
try3 "v_dot2_f32_bf16 v8, v2, v4, v6", 0xff7f7f7f, 0x7f7f7f7f, 0 ; v8=ff800000
try4 "v_dot2_f32_f16 v8, v2, v4, v6", 0x48004200, 0x44004800, 0xbf800000 ; v8=425c0000
try4 "v_dot2_f32_f16 v8, v2, v4, v6", 0x058ef3f3, 0x2b241c4a, 0xb8eed486 ; v8=c2886106
try4 "v_dot2_f32_bf16 v8, v2, v4, v6", 0xc395629b, 0xd9633359, 0xdc60025c ; v8=5d504184
try4 "v_dot2_f32_bf16 v8, v2, v4, v6", 0x00000001, 0x3f804980, 0 ; v8=07000000
try4 "v_dot2_f32_bf16 v8, v2, v4, v6", 0x2061bc39, 0x96b40093, 0x0056dd77 ; v8=00553463
try4 "v_dot2_f32_bf16 v8, v2, v4, v6", 0x37d6ba90, 0x8901852c, 0x80800007 ; v8=81674c04
try4 "v_dot2_f32_bf16 v8, v2, v4, v6", 0x2dd81116, 0x924aaedf, 0x807ffffa ; v8=81568cfd
try "v_dot2_f32_f16 v8, v2, v4, v6", 0xfc007c00, 0x3c003c00, 0 ; v8=ffc00000
try "v_dot2_f32_f16 v8, v2, v4, v6", 0x8000fc00, 0x04013c00, 0x00800000 ; v8=ff800000

; WMMA
try "uniform f32_16x16x16_f16, 8", 0x40003c00, 0x42004200, 0x3f800000 ; v8=42920000 v9[31]=42920000
try "uniform f32_16x16x16_bf16, 8", 0x40003f80, 0x40404040, 0x3f800000 ; v8=42920000
try "uniform i32_16x16x16_iu8, 4", 0xffffffff, 0xfefefefe, 1 ; v8=fd021
try "uniform i32_16x16x16_iu8, 4, neg_lo:[1,0,0]", 0xffffffff, 0xfefefefe, 1 ; v8=fffff021
try "uniform i32_16x16x16_iu8, 4, neg_lo:[0,1,0]", 0xffffffff, 0xfefefefe, 0x80000000 ; v8=7fffe020
try "uniform i32_16x16x16_iu8, 4, clamp", 0x01010101, 0x01010101, 0x7ffffff8 ; v8=7fffffff
try4 "uniform f32_16x16x16_fp8_fp8, 4", 0x40404040, 0x44444444 ; v8=42c00000
try4 "uniform f32_16x16x16_fp8_bf8, 4", 0x3c3c3c3c, 0x44444444 ; v8=42c00000
try4 "uniform f32_16x16x16_bf8_fp8, 4", 0x3c3c3c3c, 0x44444444 ; v8=42400000
try4 "uniform f32_16x16x16_bf8_bf8, 4", 0x3c3c3c3c, 0x44444444 ; v8=42800000
