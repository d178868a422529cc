try "s_load_dwordx2 s[20:21], s[6:7], 0x8" ; s20=0b0a0908 s21=0f0e0d0c
try "s_load_dword s20, s[6:7], s12 offset:0x4", 17 ; s20=17161514
try "s_buffer_load_dwordx2 s[20:21], s[24:27], 0x3c" ; s20=3f3e3d3c s21=0
try "global_load_ubyte v8, v0, s[6:7] offset:128" ; v8=80 v8[63]=bf
try "global_load_sbyte v8, v2, s[6:7] offset:-1", 0x81 ; v8=ffffff80
try "global_load_ushort v8, v0, s[6:7] offset:128" ; v8[1]=8281
try "global_load_sshort v8, v0, s[6:7] offset:128" ; v8[1]=ffff8281
try "global_load_short_d16_hi v8, v0, s[6:7]" ; v8[1]=02010000
try "global_load_sbyte_d16 v8, v0, s[6:7] offset:128" ; v8=ff80
try "v_mov_b64 v[2:3], s[6:7]", then="global_load_dwordx2 v[8:9], v[2:3], off offset:3" ; v8=06050403 v9=0a090807
try "global_load_dwordx3 v[6:8], v0, s[6:7]" ; v8[1]=0c0b0a09 v9=dddddddd
try "s_mov_b64 exec, 13", then="global_load_dword v8, v16, s[6:7]" ; v8[1]=dddddddd v8[3]=0f0e0d0c
try "global_store_byte_d16_hi v16, v2, s[6:7] offset:1", 0x11223344, then="global_load_dword v8, v16, s[6:7]" ; v8[1]=07062204
try "global_store_short v16, v2, s[6:7]", 0x11223344, then="global_load_dword v8, v16, s[6:7]" ; v8[1]=07063344
try "buffer_load_dword v8, v16, s[24:27], 0 offen offset:4" ; v8=07060504 v8[14]=3f3e3d3c v8[15]=0
try "buffer_load_dwordx4 v[6:9], off, s[24:27], 0 offset:52" ; v8=3f3e3d3c v9=0
try "buffer_load_ushort v8, v2, s[24:27], s14 offen", 2, 8 ; v8=0b0a
try "buffer_load_dword v8, v2, s[24:27], 0 offen", 0xfffffffc ; v8=0
try "buffer_store_dword v2, v16, s[24:27], 0 offen", 7, then="global_load_dword v8, v16, s[6:7]" ; v8[15]=7 v8[16]=43424140
try "ds_read_b64 v[8:9], v2 offset:8", 8 ; v8[9]=13121110 v9=17161514
try "ds_read_b128 v[6:9], v2", 16 ; v8=1b1a1918 v9[63]=1f1e1d1c
try "ds_read_i8 v8, v0 offset:128" ; v8[1]=ffffff81
try "ds_read_u16 v8, v16 offset:2" ; v8[63]=fffe
try "ds_read2_b32 v[8:9], v2 offset0:1 offset1:3", 4 ; v8=0b0a0908 v9=13121110
try "ds_write2st64_b32 v16, v2, v4 offset0:1 offset1:2", 1, 2, then="ds_read2_b32 v[8:9], v6 offset0:64 offset1:128" ; v8=1 v9=2
try "ds_write2_b64 v6, v[2:3], v[4:5] offset1:2", 1, 0x200000003, then="ds_read_b64 v[8:9], v6 offset:16" ; v8=3 v9=2
try "ds_write_b16_d16_hi v16, v2", 0x11223344, then="ds_read_b32 v8, v16" ; v8[1]=07061122
try "ds_bpermute_b32 v8, v16, v0 offset:8" ; v8=2 v8[63]=1
try "s_mov_b64 exec, 6", then="ds_bpermute_b32 v8, v16, v0 offset:4" ; v8[1]=2 v8[2]=0
try "ds_permute_b32 v8, v16, v0 offset:8" ; v8=3e v8[5]=3
try "ds_permute_b32 v8, v2, v0", 4 ; v8=0 v8[1]=3f
try "ds_swizzle_b32 v8, v0 offset:0x401f" ; v8=10 v8[49]=21
try "ds_swizzle_b32 v8, v0 offset:0x80b1" ; v8=1 v8[6]=7
