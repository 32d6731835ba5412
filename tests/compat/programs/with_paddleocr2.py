import json
import sys

from paddleocr import PaddleOCR

models, *pages = sys.argv[1:]
folders = {f"{stage}_model_dir": f"{models}/{stage}" for stage in ("det", "cls", "rec")}
engine = PaddleOCR(use_angle_cls=True, show_log=False, **folders)
print(json.dumps([[text for _, (text, _) in engine.ocr(page)[0]] for page in pages]))
