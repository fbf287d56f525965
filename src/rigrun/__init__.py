"""Nox sessions and Invoke tasks that run GPU and XPU test suites.

The public Python API is `rigrun.sessions.register` and `rigrun.tasks.collection`.
Every other module is internal.

pytest rewrites the assertions of a plugin's package, and warns if that is imported already.
This word in the docstring tells it that there is no need: PYTEST_DONT_REWRITE
"""
