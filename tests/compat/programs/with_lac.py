import json
import sys

from LAC import LAC

mode, *sentences = sys.argv[1:]
print(json.dumps(LAC(mode=mode).run(sentences)))
