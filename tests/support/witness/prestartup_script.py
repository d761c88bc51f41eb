import re
import sys
import threading

sys.witness = seen = {"threads": [], "opened": []}
start = threading.Thread.start


def noting_start(thread):
    seen["threads"].append(re.sub(r"[-_]\d+", "", thread.name))
    start(thread)


def note_opening(event, args):
    if event == "open" and re.search(r"\.(gguf|safetensors|pth)$", str(args[0])):
        seen["opened"].append(str(args[0]))


threading.Thread.start = noting_start
sys.addaudithook(note_opening)
