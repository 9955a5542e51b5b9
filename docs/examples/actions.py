"""Move a marker round a grid by voice: python actions.py MODEL [AUDIO]

The model should know the words up, down, left, right and stop. With no AUDIO the default device is used.
"""

import sys

from array_asr import ArrayRecognizer
from array_asr.live.listening import listen

MOVES = {"up": (0, 1), "down": (0, -1), "left": (-1, 0), "right": (1, 0)}

x = y = 0
for result in listen(ArrayRecognizer.load(sys.argv[1]), *sys.argv[2:]):
    # Words are looked up, never run: a label is data.
    if result.word in MOVES:
        right, up = MOVES[result.word]
        x, y = x + right, y + up
        print(f"{result.word}: now at {x}, {y}", flush=True)
    elif result.word == "stop":
        break
    elif result.status == "rejected":
        print(f"Did you say {result.best}? Please say it again.", flush=True)
