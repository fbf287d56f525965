import rigrun.sessions

rigrun.sessions.register()
