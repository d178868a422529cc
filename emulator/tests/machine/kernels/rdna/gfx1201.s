.amdgcn_target "amdgcn-amd-amdhsa--gfx1201"
.include "common.s"
