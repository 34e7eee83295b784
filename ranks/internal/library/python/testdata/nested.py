# Stands still in nested calls, with C between some of them. Each comment names what is called there.
import functools
import sys
import threading
import time

limit = -7
größe = 2**40
ratio = 0.25
api_token = "not for a report"


def innermost(step, label="naïve 漢"):
    done = False
    nothing = None
    print("ready", flush=True)
    sys.stdin.read()  # read


def produce():
    yield innermost(3)  # innermost


def fold(total, item):
    return [
        # The call is far from the function's first line.
        next(produce())  # produce
    ]


def spin():
    while True:
        sum(range(10**12))  # sum


def rest():
    time.sleep(600)  # sleep


threading.Thread(target=rest, daemon=True).start()
if len(sys.argv) > 1:
    threading.Timer(0.3, spin).start()
functools.reduce(fold, [1, 2])  # fold
