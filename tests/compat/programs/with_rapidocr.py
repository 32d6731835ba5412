import json
import sys

from rapidocr import EngineType, OCRVersion, RapidOCR

models, *pages = sys.argv[1:]
params = {"Rec.rec_keys_path": f"{models}/keys.txt"}
for stage in ("Det", "Cls", "Rec"):
    params[f"{stage}.engine_type"] = EngineType.PADDLE
    params[f"{stage}.ocr_version"] = OCRVersion.PPOCRV4
    params[f"{stage}.model_dir"] = f"{models}/{stage.lower()}"
engine = RapidOCR(params=params)
print(json.dumps([engine(page).txts for page in pages]))
