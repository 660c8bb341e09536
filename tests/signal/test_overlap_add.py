import numpy as np
import pytest
import torch

import recurra
from support.models import op_model
from support.oracles import assert_close, check_gradients, run_recurra

# The image, a block, and strides, dilations and pads.
CASES = {
    "frames_of_audio": ((1, 20), (1, 8), (1, 4), (1, 1), (0, 0)),
    "padded_and_dilated": ((4, 5), (2, 3), (2, 1), (3, 2), (1, 2)),
    "gaps_between_blocks": ((5, 3), (1, 2), (3, 1), (1, 1), (0, 0)),
}


@pytest.mark.parametrize("case", CASES.values(), ids=CASES.keys())
def test_col2im_is_torchs_fold(case):
    image, block, strides, dilations, pads = case
    settings = (block, dilations, pads, strides)
    shape = torch.nn.functional.unfold(torch.zeros(2, 2, *image), *settings).shape
    x = np.random.default_rng(0).standard_normal(shape)
    inputs = [x, np.array(image), np.array(block)]
    model = op_model("Col2Im", inputs, strides=strides, dilations=dilations, pads=pads * 2)
    wanted = torch.nn.functional.fold(torch.from_numpy(x), image, *settings)
    assert_close(run_recurra(*model)[0], wanted.numpy(), 1e-15)
    check_gradients(*model)


def test_another_number_of_blocks_is_refused():
    with pytest.raises(recurra.Error, match=r"has 3 blocks, and an image of \[9\] has 6"):
        run_recurra(*op_model("Col2Im", [np.zeros((1, 4, 3)), np.array([9]), np.array([4])]))
