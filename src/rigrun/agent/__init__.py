"""The part of rigrun that runs beside the tests, in the interpreter under test.

It imports only the standard library and pytest, and is loaded by path, so the user's
environment or image needs no rigrun. `rigrun.process.messages` describes what it says.
"""
