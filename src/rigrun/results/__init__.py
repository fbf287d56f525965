"""What a run stores and reads back: the journal, JUnit files, durations and history."""
