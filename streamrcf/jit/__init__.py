"""Every extension of numba: decorators, the kernel cache, typed records, raw pointers and SIMD instructions."""
