"""Records what OpenCV and PaddleX make of small pictures, for tests/pictures. Needs `paddlex[ocr-core]`."""

import os
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
import yaml

FOLDER = Path(__file__).parents[1] / "tests/pictures"
DEMO = Path(__file__).parents[1] / "src/oarlock/demo/model"
SIZES = [(7, 5), (23, 40), (16, 12), (50, 9), (1, 1), (33, 25)]


class Fed(Exception):
    """Carries the inputs out of PaddleX, in place of a run."""


def fed(x):
    raise Fed(x)


def predictor(config):
    import paddlex

    with tempfile.TemporaryDirectory() as folder:
        shutil.copytree(DEMO, folder, dirs_exist_ok=True)
        Path(folder, "inference.yml").write_text(yaml.safe_dump(config))
        return paddlex.create_model(config["Global"]["model_name"], model_dir=folder, device="cpu")._predictor


def text_map():
    chances = np.zeros((96, 160), np.uint8)
    for centre, sides, angle, chance in [
        ((50, 14), (70, 9), 0, 250),
        ((100, 50), (80, 11), 17, 230),
        ((20, 60), (8, 40), -8, 200),
        ((80, 85), (40, 8), 0, 110),  # too faint
        ((140, 8), (20, 1), 0, 250),  # too thin
    ]:
        cv2.fillPoly(chances, [cv2.boxPoints((centre, sides, angle)).round().astype(np.int32)], chance)
    return chances


def main():
    os.environ["PADDLE_PDX_DISABLE_MODEL_SOURCE_CHECK"] = "True"
    picture = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    record = {"picture": picture, "text map": text_map()}
    for number, method in enumerate(["nearest", "linear", "cubic", "area", "lanczos"]):
        for size in SIZES:
            record[f"{method} {size[0]} {size[1]}"] = cv2.resize(picture, size, interpolation=number)
    configs = yaml.safe_load((FOLDER / "configs.yml").read_text())
    for name, config in configs.items():
        model = predictor(config)
        model.runner = fed
        try:
            list(model(np.tile(picture, (2, 3, 1))[..., ::-1].copy()))
        except Fed as stop:
            record |= {f"{name} {index}": array for index, array in enumerate(stop.args[0])}
    chances = record["text map"][None, None] / np.float32(255)
    (boxes,), (scores,) = predictor(configs["page"]).post_op([chances], [np.array([192, 320, 0.5, 0.5])])
    np.savez_compressed(FOLDER / "paddlex.npz", **record, **{"text boxes": boxes, "text scores": scores})


if __name__ == "__main__":
    main()
