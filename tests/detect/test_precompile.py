from streamrcf.detect.precompile import compile_kernels, get_small_kernel_signatures


def test_listed_signatures_are_those_that_detector_calls():
    compile_kernels()
    for kernel, signature in get_small_kernel_signatures().items():
        assert kernel.signatures == [signature]
