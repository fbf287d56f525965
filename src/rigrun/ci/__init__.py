"""What a CI service, plain variables and git say of a job: its event, commit and branches."""
