; What gfx90a does otherwise than gfx942.

.amdgcn_target "amdgcn-amd-amdhsa--gfx90a"
.include "common.s"

kernel instructions
try "v_mad_f32 v8, v2, v4, -v6", 0x40000000, 0x40400000, 0x3f800000 ; v8=40a00000 v9=dddddddd
try "v_mad_f32 v8, v2, v2, -v4", 0x3f800001, 0x3f800002 ; v8=0
try "v_mad_f32 v8, v2, v4, v6", 0x400000, 0x4b000000, 0 ; v8=0
try "v_mad_f32 v8, v2, v4, v6", 0x800000, 0x3f000000, 0x800000 ; v8=800000
try "v_mad_f32 v8, v2, v4, v6", 0x80c00000, 0x3f800000, 0x800000 ; v8=80000000
try "v_mov_b32 v8, 1.0", 0x40000000, 0x40400000, then="v_mac_f32 v8, v2, v4" ; v8=40e00000
try "v_madmk_f32 v8, v2, 0x41200000, v4", 0x40000000, 0x3f800000 ; v8=41a80000
try "v_madak_f32 v8, v2, v4, 0x41200000", 0x40000000, 0x3f800000 ; v8=41400000
try "v_dot2_f32_f16 v8, v2, v4, v6", 0x40003c00, 0x42004400, 0x3f800000 ; v8=41300000
try "v_dot2_f32_f16 v8, v2, v4, v6", 0x03ff0001, 0x3c003c00, 1 ; v8=0
try "v_mov_b32 v8, 0", 0x3c000001, 0x04003c00, then="v_dot2c_f32_f16 v8, v2, v4" ; v8=38800000
try "global_store_dword v6, v2, s[6:7] slc", 7, then="global_load_dword v8, v6, s[6:7] glc scc" ; v8=7
try "buffer_wbl2", then="buffer_invl2" ; v8=dddddddd
try "buffer_wbinvl1", then="buffer_wbinvl1_vol" ; v8=dddddddd
try "v_lshlrev_b32 v2, 2, v0", then="ds_bpermute_b32 v8, v2, v0 offset:128" ; v8=20 v8[63]=1f
s_endpgm

kernel products
begin_products
product "v_mfma_f32_16x16x4f32 a[0:3], v4, v8, a[0:3]"
product "v_mfma_f32_32x32x2f32 a[0:15], v4, v8, a[0:15]"
product "v_mfma_f32_16x16x16f16 a[0:3], v[4:5], v[8:9], a[0:3]"
product "v_mfma_f32_32x32x8f16 a[0:15], v[4:5], v[8:9], a[0:15]"
product "v_mfma_f32_16x16x16bf16_1k a[0:3], v[4:5], v[8:9], a[0:3]"
product "v_mfma_f32_32x32x8bf16_1k a[0:15], v[4:5], v[8:9], a[0:15]"
product "v_mfma_i32_16x16x16i8 a[0:3], v4, v8, a[0:3]"
product "v_mfma_i32_32x32x8i8 a[0:15], v4, v8, a[0:15]"
end_products

; The first product again, in the mode that flushes f32 denormals.
kernel special, denormals=0
begin_products
v_mfma_f32_16x16x4f32 a[0:3], v4, v8, a[0:3]
end_products

kernel waits
pair 5, "v_readfirstlane_b32 s5, v0", "global_load_dword v1, v0, s[4:5]" ; vector memory reads an SGPR
pair 1, "s_mov_b32 m0, 0", "s_ttracedata" ; reads the M0
pair 0, "v_cmp_eq_u32 vcc, v0, v1", "v_cndmask_b32 v2, v0, v1, vcc"
pair 4, "v_readfirstlane_b32 s9, v0", "v_readlane_b32 s10, v1, s9" ; a lane is selected
pair 2, "v_mov_b32 v1, 0", "v_mov_b32_dpp v2, v1 row_shr:1" ; DPP reads or keeps
pair 0, "v_cmpx_eq_u32 vcc, v0, v1", "v_readfirstlane_b32 s9, v0"
pair 4, "v_cmpx_eq_u32 vcc, v0, v1", "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, 0" ; an MFMA runs under
pair 0, "v_mov_b32 v2, 0", "v_readlane_b32 s9, v2, 0"
pair 2, "v_mov_b32 v2, 0", "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, 0" ; an MFMA reads a VGPR
pair 0, "v_mov_b32 v3, 0", "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, 0"
pair 0, "v_rcp_f32 v1, v0", "v_fmac_f32 v1, v0, v0"
pair 0, "v_mov_b32_sdwa v1, v0 dst_sel:BYTE_1", "v_mov_b32 v2, v1"
pair 1, "global_store_dwordx3 v0, v[2:4], s[4:5]", "v_mov_b32 v4, 0" ; store of over 8 bytes
pair 0, "buffer_store_dwordx4 v[2:5], off, s[4:7], s9", "v_mov_b32 v4, 0"
pair 0, "v_mfma_f32_16x16x16f16 a[0:3], v[0:1], v[2:3], 0", "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, a[0:3]"
pair 11, "v_mfma_f32_16x16x16f16 a[0:3], v[0:1], v[2:3], 0", "v_accvgpr_read_b32 v4, a3" ; result is used
pair 11, "v_mfma_f32_16x16x4f32 v[4:7], v0, v2, 0", "ds_write_b32 v0, v4" ; result is used
pair 19, "v_mfma_i32_32x32x8i8 a[0:15], v0, v2, 0", "v_accvgpr_read_b32 v4, a15" ; result is used
pair 8, "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, 0", "v_mfma_f32_16x16x4f32 a[4:7], v0, v2, a[2:5]" ; overlaps
pair 16, "v_mfma_f32_32x32x2f32 a[0:15], v0, v2, 0", "v_mfma_f32_16x16x4f32 a[4:7], v0, v2, a[4:7]" ; overlaps
pair 0, "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, 0", "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, a[0:3]"
pair 7, "v_mfma_f32_16x16x4f32 a[0:3], v0, v2, a[4:7]", "v_accvgpr_write_b32 a4, 0" ; C is overwritten
pair 15, "v_mfma_f32_32x32x2f32 v[4:19], v0, v2, v[20:35]", "v_mov_b32 v35, 0" ; C is overwritten
