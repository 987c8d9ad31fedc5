"""Programs in which fusing goes wrong unless some care is taken."""

import pytest

CONV_AND_ITS_SUM = """## Main
Let X be a 3 by 8 tensor of Real.
Let W be a 2 by 8 tensor of Real.
Let S be a 2 by 8 tensor of Real.
Let C be silu of (causal conv of X with weight W state S over 2 taps).
Let R be C minus the row sums of C.
"""

LAST_ROW_OF_ONE = """## Main
Let n be a size up to 4.
Let X be a n by 8 input tensor.
Let W be an 8 by 8 input tensor.
Let R be the last row of ((X matmul W) scaled by 2).
"""

WIDE_NORMS = """## Main
Let H be a 1 by 70000 tensor of Real.
Let Y be a 1 by 70000 tensor of Real.
Repeat for i from 1 to the setting "links":
    Set H to (rmsnorm of H) plus Y.
Let R be relu of H.
"""

MAXIMUM_AMONG_NON_NUMBERS = """## Main
Let Zero be a 1 by 3 tensor of Real.
Show argmax of ((the tensor [1, 0, 2]) / Zero).
"""


@pytest.fixture
def program(tmp_path):
    def write(text):
        path = tmp_path / "program.lg"
        path.write_text(text)
        return path

    return write


@pytest.mark.parametrize("target", [["cpu"], ["spyre", "--simulate"]], ids=lambda words: words[0])
def test_a_convolution_that_is_read_twice_advances_once(logosc, program, target):
    logosc("verify", program(CONV_AND_ITS_SUM), "--target", *target)


def test_the_last_row_of_a_single_row(logosc, program):
    logosc("verify", program(LAST_ROW_OF_ONE), "--set", "n=1")


def test_a_chain_of_wide_norms_does_not_double_with_each_link(logosc, program):
    path = program(WIDE_NORMS)
    short, long = (
        len(logosc("run", path, "--set", f"links={links}", "--emit", "tiles").stdout)
        for links in (4, 8)
    )
    assert long < 5 * short


def test_a_nan_outranks_an_infinity(logosc, program):
    assert logosc("run", program(MAXIMUM_AMONG_NON_NUMBERS)).stdout == "2\n"
