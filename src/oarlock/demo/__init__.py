"""A small trained model that reads a line of digits, and a picture for it. tools/train_demo.py makes both."""

from pathlib import Path

MODEL = Path(__file__).with_name("model")
PICTURE = MODEL / "digits.png"
