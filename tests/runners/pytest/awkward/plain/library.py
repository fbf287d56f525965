from pathlib import Path


def trace(*words):
    with Path("o/trace").open("a") as file:
        print(*words, file=file)


def covered():
    return 1


def uncovered():
    return 2
