import numpy as np
import pytest
from support.commands import export


@pytest.fixture(scope="session")
def detector(tmp_path_factory):
    """It finds fixed boxes in a picture of 50x50, and scales them back as PaddleDetection's models do."""
    rows = np.array([[1, 0.75, 5, 10, 25, 60], [0, 0.25, 0, 0, 9, 9], [-1, 0.9, 0, 0, 9, 9]], np.float32)

    def build(paddle, image, scale_factor):
        y, x = scale_factor[0, :1], scale_factor[0, 1:]
        one = image.mean().reshape([1]) * 0 + 1
        return [paddle.assign(rows) / paddle.concat([one, one, x, y, x, y])]

    config = {"Preprocess": [{"type": "Resize", "target_size": [50, 50]}], "label_list": ["cat", "dog"]}
    return export(tmp_path_factory.mktemp("model"), build, config, image=[1, 3, 50, 50], scale_factor=[1, 2])
