"""What every layer needs: errors, text, files, secrets, the console and deadlines."""
