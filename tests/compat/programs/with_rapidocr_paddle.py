import json
import sys

from rapidocr_paddle import RapidOCR

engine = RapidOCR()
print(json.dumps([[text for _, text, _ in engine(page)[0]] for page in sys.argv[2:]]))
