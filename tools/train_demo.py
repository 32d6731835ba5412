"""Trains the digit-line reader behind `oarlock demo` on rendered text, and exports it with Paddle.

    python tools/train_demo.py FONT_FOLDER

The shipped model was trained on the DejaVu fonts (Debian's fonts-dejavu-core and fonts-dejavu-extra).
"""

import argparse
import itertools
from pathlib import Path

import numpy as np
import paddle
import yaml
from paddle import nn
from PIL import Image, ImageDraw, ImageFilter, ImageFont

MODEL = Path(__file__).parents[1] / "src/oarlock/demo/model"
DIGITS, MARKS = "0123456789", "-.:/"
ALPHABET = ["", *DIGITS, *MARKS, " "]  # PaddleOCR's order: the CTC blank, the dictionary, a space
HEIGHT, WIDTH, STRIDE = 32, 128, 4
LONGEST = 8
LINES, HELD_OUT, BATCH, STEPS = 16_000, 500, 32, 2_500


class Reader(nn.Layer):
    """Convolutions squeeze the line to one row; each of its columns then scores every character."""

    def __init__(self):
        super().__init__()

        def block(inputs, outputs, kernel, stride, padding):
            convolution = nn.Conv2D(inputs, outputs, kernel, stride, padding, bias_attr=False)
            return nn.Sequential(convolution, nn.BatchNorm2D(outputs), nn.ReLU())

        self.features = nn.Sequential(
            block(3, 16, 3, 2, 1),
            block(16, 32, 3, 2, 1),
            block(32, 32, 3, (2, 1), 1),
            block(32, 64, (4, 3), 1, (0, 1)),
            block(64, 64, (1, 3), 1, (0, 1)),
        )
        self.head = nn.Linear(64, len(ALPHABET))

    def scores(self, x):
        return self.head(self.features(x).squeeze(2).transpose([0, 2, 1]))

    def forward(self, x):
        return nn.functional.softmax(self.scores(x))


def random_text(rng):
    text = rng.choice(list(DIGITS))
    for _ in range(rng.integers(LONGEST - 1)):
        separates = text[-1] in DIGITS and rng.random() < 0.25
        text += rng.choice(list(MARKS + "  " if separates else DIGITS))
    return text if text[-1] in DIGITS else text + rng.choice(list(DIGITS))


def render(text, font, margins, paper, ink):
    left, top, right, bottom = margins
    _, digit_top, _, digit_bottom = font.getbbox("0")
    size = (left + round(font.getlength(text)) + right, top + digit_bottom - digit_top + bottom)
    picture = Image.new("RGB", size, paper)
    ImageDraw.Draw(picture).text((left, top - digit_top), text, ink, font)
    return picture


def random_line(rng, fonts):
    """A line as `RecResizeImg` leaves it, but in bytes: scaled to the height, and padded with mid-grey."""
    text = random_text(rng)
    light, dark = tuple(rng.integers(160, 256, 3).tolist()), tuple(rng.integers(0, 100, 3).tolist())
    colours = (light, dark) if rng.random() < 0.8 else (dark, light)
    margins = rng.integers([0, 1, 0, 1], [20, 12, 20, 12]).tolist()
    picture = render(text, fonts[rng.integers(len(fonts))], margins, *colours)
    picture = picture.rotate(rng.normal(0, 1), Image.Resampling.BILINEAR, fillcolor=colours[0])
    picture = picture.filter(ImageFilter.GaussianBlur(rng.uniform(0, 1)))
    width = min(WIDTH, round(picture.width * HEIGHT / picture.height * rng.uniform(0.85, 1.15)))
    pixels = np.asarray(picture.resize((width, HEIGHT), Image.Resampling.BILINEAR))
    line = np.full((HEIGHT, WIDTH, 3), 128, np.uint8)
    line[:, :width] = np.clip(pixels + rng.normal(0, rng.uniform(0, 10), pixels.shape), 0, 255)
    return line.transpose(2, 0, 1), text


def as_input(lines):
    return paddle.to_tensor(np.stack(lines).astype(np.float32) / 127.5 - 1)


def train(reader, lines, texts, rng):
    labels = np.array([[ALPHABET.index(c) for c in text] + [0] * (LONGEST - len(text)) for text in texts])
    lengths = np.array([len(text) for text in texts])
    columns = paddle.full([BATCH], WIDTH // STRIDE, "int64")
    rate = paddle.optimizer.lr.OneCycleLR(6e-3, STEPS, phase_pct=0.15)
    optimiser = paddle.optimizer.AdamW(rate, parameters=reader.parameters(), weight_decay=0.05)
    for step in range(STEPS):
        chosen = rng.integers(len(lines), size=BATCH)
        scores = reader.scores(as_input([lines[i] for i in chosen])).transpose([1, 0, 2])
        wanted = paddle.to_tensor(labels[chosen], "int32")
        loss = nn.functional.ctc_loss(scores, wanted, columns, paddle.to_tensor(lengths[chosen]))
        loss.backward()
        optimiser.step()
        optimiser.clear_grad()
        rate.step()
        if step % 250 == 0:
            print(f"step {step}: loss {loss.item():.3f}", flush=True)


def accuracy(reader, lines, texts):
    paths = reader(as_input(lines)).argmax(-1).tolist()
    read = ["".join(ALPHABET[index] for index, _ in itertools.groupby(path)) for path in paths]
    return np.mean([found == text for found, text in zip(read, texts, strict=True)])


def export(reader):
    spec = paddle.static.InputSpec([-1, 3, HEIGHT, -1], "float32", "x")
    paddle.jit.save(paddle.jit.to_static(reader, [spec], full_graph=True), str(MODEL / "inference"))
    (MODEL / "inference.pdiparams.info").unlink(missing_ok=True)
    steps = [
        {"DecodeImage": {"channel_first": False, "img_mode": "BGR"}},
        {"RecResizeImg": {"image_shape": [3, HEIGHT, WIDTH]}},
    ]
    config = {
        "Global": {"model_name": "oarlock_digits"},
        "PreProcess": {"transform_ops": steps},
        "PostProcess": {"name": "CTCLabelDecode", "character_dict": ALPHABET[1:-1]},
    }
    (MODEL / "inference.yml").write_text(yaml.safe_dump(config, sort_keys=False))
    font = ImageFont.load_default(44)
    render("2718-2818 31.4159", font, (14, 11, 14, 11), (247, 243, 232), (24, 48, 96)).save(
        MODEL / "digits.png"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("fonts", type=Path, help="a folder of .ttf files")
    files = sorted(parser.parse_args().fonts.rglob("*.ttf"))
    fonts = [ImageFont.truetype(file, 32) for file in files]
    fonts += [ImageFont.load_default(32)] * 3
    rng = np.random.default_rng(0)
    paddle.seed(0)
    lines, texts = zip(*(random_line(rng, fonts) for _ in range(LINES)), strict=True)
    reader = Reader()
    train(reader, lines[HELD_OUT:], texts[HELD_OUT:], rng)
    reader.eval()
    print(f"{accuracy(reader, lines[:HELD_OUT], texts[:HELD_OUT]):.1%} of held-out lines are read exactly")
    export(reader)


if __name__ == "__main__":
    main()
