"""The pytest plugins through which a pytest process collects and works for the supervisor."""
