"""Test files with real faults in them."""

PRELUDE = """
import ctypes, os, signal, subprocess, sys, time, pytest
def segfault(): ctypes.string_at(0)
def hold_the_gil():
    for number in (signal.SIGTERM, signal.SIGINT): signal.signal(number, signal.SIG_IGN)
    while True: ctypes.PyDLL(None).sleep(600)
def until(name):
    while not os.path.exists(name): time.sleep(0.02)
def ran(name): print(name, file=open("ran", "a"))
"""


def write(project, name, *lines):
    project.write(name, PRELUDE + "\n".join(lines))
