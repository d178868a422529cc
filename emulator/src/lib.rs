//! A gfx942 emulator behind HSA's C interface.
