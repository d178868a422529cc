.amdgcn_target "amdgcn-amd-amdhsa--gfx1100"
.include "common.s"
