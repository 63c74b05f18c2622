import platform

import pytest
import torch

from teamdetr.runtime.cpu import fast_cpu, release_memory


def denormals_left():
    """Enough numbers for every thread to get some."""
    return (torch.full((400_000,), 1e-30) * 1e-10).view(torch.int32).count_nonzero().item()


@pytest.mark.parametrize(("threads", "left_inside"), [(1, 0), (2, 400_000)])
def test_denormals_are_zero_on_one_thread_and_inside_the_block_only(threads, left_inside):
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        with pytest.raises(KeyError), fast_cpu():
            with fast_cpu():
                assert denormals_left() == left_inside
            assert denormals_left() == left_inside
            raise KeyError
        assert denormals_left() == 400_000
    finally:
        torch.set_num_threads(before)


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="tunes glibc's allocator")
def test_freed_memory_is_reused_until_it_is_released():
    import resource

    def page_faults():
        before = resource.getrusage(resource.RUSAGE_THREAD).ru_minflt
        bytearray(b"x") * 30_000_000
        return resource.getrusage(resource.RUSAGE_THREAD).ru_minflt - before

    with fast_cpu():
        page_faults()
    kept = page_faults()
    release_memory()
    assert kept < 10 <= page_faults()
