"""What the tests share: the harness, stand-ins, and real servers on loopback."""
